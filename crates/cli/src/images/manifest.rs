//! The images in a Kubernetes object, and what else in it may be one.

use anyhow::{Context, Result, bail};
use nodeward_core::text;
use nodeward_prepull::check_image;
use serde_json::{Map, Value};

use crate::files::{Object, field_path};

const CONTAINERS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];
/// What Istio's injector replaces when it sees the Pod.
const PLACEHOLDER: &str = "auto";
pub(super) const LEFT_OUT: &str = "Left out";

#[derive(Default)]
pub(super) struct Found {
    pub(super) images: Vec<String>,
    pub(super) doubts: Vec<Doubt>,
}

/// Something that the user must be told, since only they know whether it is an image.
pub(super) struct Doubt {
    /// What is left out, if it has the form of an image.
    pub(super) image: Option<String>,
    pub(super) message: String,
}

/// Looks at any depth, so that it also finds the Pod templates of custom kinds.
pub(super) fn search(object: &Object) -> Result<Found> {
    let mut search = Search { object, found: Found::default() };
    // Its values must never be printed.
    if object.kind() != "Secret" {
        search.value("", "", &object.value).with_context(|| object.to_string())?;
        search.repeats();
    }
    Ok(search.found)
}

struct Search<'a> {
    object: &'a Object,
    found: Found,
}

impl Search<'_> {
    /// `name` is that of the field which holds the value, or its list.
    fn value(&mut self, path: &str, name: &str, value: &Value) -> Result<()> {
        match value {
            Value::Object(fields) => self.fields(path, name, fields)?,
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(&format!("{path}[{index}]"), name, item)?;
                }
            }
            Value::String(text) => self.text(path, name, text.trim()),
            _ => {}
        }
        Ok(())
    }

    fn fields(&mut self, path: &str, name: &str, fields: &Map<String, Value>) -> Result<()> {
        let is_item = path.ends_with(']');
        let image = fields.get("image").unwrap_or(&Value::Null);
        let is_container = is_item && CONTAINERS.contains(&name);
        let is_volume = is_item && name == "volumes" && image.get("reference").is_some();
        if is_container {
            self.certain(&field_path(path, "image"), image)?;
        } else if is_volume {
            self.certain(&field_path(path, "image.reference"), &image["reference"])?;
        } else if names_image(name)
            && ["repository", "name", "tag"]
                .iter()
                .any(|part| fields.get(*part).is_some_and(Value::is_string))
        {
            self.leave_out(path, None, "may give an image in parts");
        }
        let mut rest: Vec<_> = fields.iter().collect();
        rest.retain(|(field, _)| match field.as_str() {
            "image" => !is_container && !is_volume,
            // These tell of the past.
            "status" => !path.is_empty(),
            "kubectl.kubernetes.io/last-applied-configuration" => false,
            // Prose, with examples.
            "description" | "message" => self.object.kind() != "CustomResourceDefinition",
            _ => true,
        });
        // In the order in which a Pod needs them.
        rest.sort_by_key(|(field, _)| *field != CONTAINERS[0]);
        for (field, value) in rest {
            let variable = fields.get("name").and_then(Value::as_str).filter(|_| field == "value");
            match (variable, value.as_str()) {
                (Some(variable), Some(text)) => {
                    self.words(&field_path(path, field), variable, text);
                }
                _ => self.value(&field_path(path, field), field, value)?,
            }
        }
        Ok(())
    }

    /// A field that Kubernetes itself reads as an image.
    fn certain(&mut self, path: &str, image: &Value) -> Result<()> {
        match image.as_str().map(str::trim) {
            None if !image.is_null() => bail!("the image {image} is not text"),
            // A patch, or a template that an operator completes.
            None | Some("") => self.leave_out(path, None, "is not set"),
            Some(PLACEHOLDER) => {
                self.leave_out(
                    path,
                    None,
                    "is \"auto\", which Istio replaces with its proxy's image",
                );
            }
            Some(image) => self.found.images.push(super::checked(image)?),
        }
        Ok(())
    }

    fn text(&mut self, path: &str, name: &str, text: &str) {
        if !names_image(name) || text.is_empty() || text.contains('\n') {
            return self.words(path, name, text);
        }
        // With no tag it may be a picture or a machine's disk, or have its version in another field.
        if path.starts_with("spec.") && is_pinned(text) {
            let message = format!("Taken for an image: {}: {path} is {text}", self.object);
            self.found.doubts.push(Doubt { image: None, message });
            self.found.images.push(text.to_owned());
        } else if check_image(text).is_ok() {
            self.leave_out(path, Some(text), &format!("is {text}, which may be an image"));
        } else {
            self.leave_out(path, None, "is not an image reference");
        }
    }

    /// Arguments, variables and embedded files are how an operator learns of the images it starts.
    fn words<'a>(&mut self, path: &str, mut previous: &'a str, text: &'a str) {
        let is_gap = |it: char| it.is_whitespace() || "=,;\"'`()[]{}".contains(it);
        for word in text.split(is_gap).filter(|word| !["", ":"].contains(word)) {
            let has_registry =
                word.split_once('/').is_some_and(|(host, _)| host.contains(['.', ':']));
            let is_announced = announces_image(previous);
            let is_whole_name =
                || names_image(previous) && word == text && check_image(word).is_ok();
            if (has_registry || is_announced) && is_pinned(word) || is_whole_name() {
                self.leave_out(path, Some(word), &format!("has {word}, which may be an image"));
            }
            previous = word;
        }
    }

    /// The cluster never sees the earlier value of a repeated field, but its author meant it to.
    fn repeats(&mut self) {
        for repeat in &self.object.repeats {
            let mut earlier = Search { object: self.object, found: Found::default() };
            let name = repeat.path.rsplit('.').next().unwrap_or_default();
            // A malformed image there harms nothing.
            earlier.value(&repeat.path, name, &repeat.earlier).ok();
            let Found { images, doubts } = earlier.found;
            for image in images.into_iter().chain(doubts.into_iter().filter_map(|it| it.image)) {
                let why = format!("is written twice, and only the earlier one has {image}");
                self.leave_out(&repeat.path, Some(&image), &why);
            }
        }
    }

    fn leave_out(&mut self, path: &str, image: Option<&str>, why: &str) {
        let message = format!("{LEFT_OUT}: {}: {} {why}", self.object, text::clip(path, 200));
        self.found.doubts.push(Doubt { image: image.map(str::to_owned), message });
    }
}

/// As `image`, `sidecarImage` and `imageName` do, and `imagePullPolicy` does not.
fn names_image(field: &str) -> bool {
    let field = field.to_lowercase().replace(['-', '_'], "");
    ["image", "images", "imagename", "imageref", "imagereference"]
        .iter()
        .any(|end| field.ends_with(end))
}

/// As `RELATED_IMAGE_DB` does. A login such as `user:password` has the form of an image too, and must
/// not be printed.
fn announces_image(word: &str) -> bool {
    let word = word.to_lowercase();
    let of_logins = ["auth", "cred", "login", "pass", "secret", "token"];
    word.contains("image") && !of_logins.iter().any(|part| word.contains(part))
}

/// Whether it is an image reference with a tag or a digest.
fn is_pinned(text: &str) -> bool {
    text.rsplit('/').next().is_some_and(|last| last.contains(':')) && check_image(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Text;

    fn search_in(yaml: &str) -> Result<Found> {
        search(&Text::decode("a.yaml".to_owned(), yaml.as_bytes()).objects()?[0])
    }

    #[track_caller]
    fn check(yaml: &str, images: &[&str], doubts: &[&str]) {
        let found = search_in(yaml).unwrap();
        assert_eq!(found.images, images);
        let told: Vec<_> =
            found.doubts.iter().map(|it| it.message.replace(" a.yaml:", "")).collect();
        assert_eq!(told, doubts);
    }

    #[test]
    fn containers_and_image_volumes_count_however_deep_they_are() {
        let pod = "{containers: [{image: app, imagePullPolicy: Always}], initContainers: [{image: init}], \
            ephemeralContainers: [{image: debug}], volumes: [{image: {reference: model}}, {rbd: {pool: a}}]}";
        check(
            &format!("spec: {{steps: [{{spec: {pod}}}]}}"),
            &["init", "app", "debug", "model"],
            &[],
        );
    }

    #[test]
    fn an_operators_image_is_taken_only_with_a_tag() {
        check(
            "spec: {baseImage: example.com/db, imageName: 'db:9', sidecar: {image: {repository: a, tag: b}}}",
            &["db:9"],
            &[
                "Left out: spec.baseImage is example.com/db, which may be an image",
                "Taken for an image: spec.imageName is db:9",
                "Left out: spec.sidecar.image may give an image in parts",
            ],
        );
    }

    #[test]
    fn images_in_arguments_variables_and_embedded_files_are_told() {
        check(
            "containers: [{image: op, args: ['--reloader=example.com/reload:1', '--url=http://a.b/c:1'], \
             env: [{name: RELATED_IMAGE_DB, value: 'db:9'}, {name: CACHE, value: 'redis:6379'}]}]\n\
             data: {pod: \"name: a\\nimage: helper:2\"}",
            &["op"],
            &[
                "Left out: containers[0].args[0] has example.com/reload:1, which may be an image",
                "Left out: containers[0].env[0].value has db:9, which may be an image",
                "Left out: data.pod has helper:2, which may be an image",
            ],
        );
    }

    #[test]
    fn what_a_repeated_field_hides_is_told() {
        check(
            "containers: [{image: a}]\ncontainers: [{image: b, image: c}]",
            &["c"],
            &[
                "Left out: containers[0].image is written twice, and only the earlier one has b",
                "Left out: containers is written twice, and only the earlier one has a",
            ],
        );
    }

    #[test]
    fn secrets_logins_and_statuses_are_not_told() {
        check("env: [{name: IMAGE_PULL_AUTH, value: 'me:hunter2'}]", &[], &[]);
        check("kind: Secret\nstringData: {image: 'example.com/a:1'}", &[], &[]);
        check("status: {containerStatuses: [{image: 'example.com/a:1'}]}", &[], &[]);
    }

    #[test]
    fn a_wrong_image_is_told_with_its_object() {
        let found = search_in("{kind: Pod, metadata: {name: web}, containers: [{image: 'app:'}]}");
        assert!(format!("{:#}", found.err().unwrap()).starts_with("a.yaml: Pod web: "));
    }
}
