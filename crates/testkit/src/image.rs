//! OCI images made from files, with no container engine.

use std::{collections::BTreeSet, fs, io::Write, path::Path};

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// Each with its path, content and mode.
type Files = Vec<(String, Vec<u8>, u32)>;

/// A Linux image. The same content always gives the same digest.
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    files: Files,
    lower_layers: Vec<Files>,
    config: Value,
    platform: Value,
    compressed: bool,
}

impl Default for Image {
    fn default() -> Self {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        Self {
            files: Vec::new(),
            lower_layers: Vec::new(),
            config: json!({}),
            platform: json!({"os": "linux", "architecture": architecture}),
            compressed: false,
        }
    }
}

impl Image {
    /// An empty image for this machine's architecture.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file that belongs to root, and the folders above it.
    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>, mode: u32) -> Self {
        self.files.push((path.trim_start_matches('/').into(), content.into(), mode));
        self
    }

    /// Begins another layer, for the files that follow.
    pub fn layer(mut self) -> Self {
        self.lower_layers.push(std::mem::take(&mut self.files));
        self
    }

    /// Sets the entrypoint.
    pub fn entrypoint(mut self, argv: &[&str]) -> Self {
        self.config["Entrypoint"] = json!(argv);
        self
    }

    /// Sets the user, as `uid` or `uid:gid`.
    pub fn user(mut self, user: &str) -> Self {
        self.config["User"] = json!(user);
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.config["Labels"][key] = json!(value);
        self
    }

    /// Sets the architecture, such as `arm64` or `arm/v7`.
    pub fn architecture(mut self, architecture: &str) -> Self {
        self.platform = match architecture.split_once('/') {
            Some((name, variant)) => {
                json!({"os": "linux", "architecture": name, "variant": variant})
            }
            None => json!({"os": "linux", "architecture": architecture}),
        };
        self
    }

    /// Compresses the layers with gzip.
    pub fn compressed(mut self) -> Self {
        self.compressed = true;
        self
    }

    /// Writes an OCI layout into `dir`, and returns the digest of its one entry: the image, or
    /// a multi-platform index of several.
    pub fn write_layout(images: &[Self], dir: &Path) -> Result<String> {
        fs::create_dir_all(dir.join("blobs/sha256"))?;
        let index = |manifests: &[Value]| {
            json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}).to_string()
        };
        let manifests: Vec<_> =
            images.iter().map(|image| image.write(dir)).collect::<Result<_>>()?;
        let entry = match manifests.as_slice() {
            [one] => one.clone(),
            several => write_blob(dir, INDEX, index(several).as_bytes())?,
        };
        let digest = entry["digest"].as_str().unwrap_or_default().to_owned();
        fs::write(dir.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)?;
        fs::write(dir.join("index.json"), index(&[entry]))?;
        Ok(digest)
    }

    /// Writes the image's blobs, and returns the descriptor of its manifest.
    fn write(&self, dir: &Path) -> Result<Value> {
        let (mut layers, mut diff_ids) = (Vec::new(), Vec::new());
        for files in self.lower_layers.iter().chain([&self.files]) {
            let tar = archive(files)?;
            diff_ids.push(digest(&tar));
            layers.push(if self.compressed {
                let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
                gzip.write_all(&tar)?;
                write_blob(dir, "application/vnd.oci.image.layer.v1.tar+gzip", &gzip.finish()?)?
            } else {
                write_blob(dir, "application/vnd.oci.image.layer.v1.tar", &tar)?
            });
        }
        let mut config = self.platform.clone();
        config["config"] = self.config.clone();
        config["rootfs"] = json!({"type": "layers", "diff_ids": diff_ids});
        let config = write_blob(
            dir,
            "application/vnd.oci.image.config.v1+json",
            config.to_string().as_bytes(),
        )?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
        let mut descriptor = write_blob(dir, MANIFEST, manifest.to_string().as_bytes())?;
        descriptor["platform"] = self.platform.clone();
        Ok(descriptor)
    }
}

fn archive(files: &Files) -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    let mut append = |kind, path: &Path, content: &[u8], mode| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, path, content)
    };
    let above = files.iter().flat_map(|(path, ..)| Path::new(path).ancestors().skip(1));
    for folder in above.filter(|path| !path.as_os_str().is_empty()).collect::<BTreeSet<_>>() {
        append(EntryType::Directory, folder, &[], 0o755)?;
    }
    for (path, content, mode) in files {
        append(EntryType::Regular, Path::new(path), content, *mode)?;
    }
    Ok(tar.into_inner()?)
}

fn write_blob(dir: &Path, media_type: &str, content: &[u8]) -> Result<Value> {
    let digest = digest(content);
    fs::write(dir.join("blobs").join(digest.replace(':', "/")), content)?;
    Ok(json!({"mediaType": media_type, "digest": digest, "size": content.len()}))
}

pub(crate) fn digest(content: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(content)))
}

#[cfg(test)]
mod tests {
    use oci_spec::image::{ImageConfiguration, ImageIndex, ImageManifest};

    use super::*;

    #[test]
    fn several_images_make_one_index_of_their_platforms() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let blob = |digest: &str| dir.path().join("blobs").join(digest.replace(':', "/"));
        let image = Image::new().file("/bin/app", "code", 0o755).user("65532").compressed();
        let images = ["amd64", "arm/v7"].map(|name| image.clone().architecture(name));
        let top = Image::write_layout(&images, dir.path())?;
        assert_eq!(top, Image::write_layout(&images, dir.path())?);

        let index = ImageIndex::from_file(blob(&top))?;
        assert_eq!(index.manifests().len(), 2);
        let arm = &index.manifests()[1];
        assert_eq!(arm.platform().as_ref().unwrap().variant().as_deref(), Some("v7"));
        let manifest = ImageManifest::from_file(blob(arm.digest().as_ref()))?;
        let config = ImageConfiguration::from_file(blob(manifest.config().digest().as_ref()))?;
        assert_eq!(config.architecture().to_string(), "arm");
        assert_eq!(config.rootfs().diff_ids(), &[digest(archive(&image.files)?)]);
        Ok(())
    }
}
