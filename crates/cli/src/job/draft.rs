//! A job that is yet to be made.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use nodeward_core::Selector;
use nodeward_rollout::{
    CheckItem, Fields, Job, POLICY_ANNOTATION, REQUESTED_BY_ANNOTATION, Terms, Tolerance,
    parse_duration,
};
use serde_json::{Value, json};

use super::outcome::share;
use super::{DryRun, DryRunFlag, Found, WaitFlags, WorkKind, create_strictly, follow};
use crate::cluster::{Cluster, Connection, narrowing_selector, node_names, object_name};
use crate::show::{DataFormat, Stream, print_data};

/// What every kind of job can be told.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Nodes and pace")]
pub(crate) struct JobFlags {
    /// Label selector for the nodes; without it or --nodes, all eligible nodes
    #[arg(short = 'l', long, value_parser = narrowing_selector, value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// Names of the nodes, separated by commas
    #[arg(long, value_delimiter = ',', conflicts_with = "selector", value_name = "NAMES")]
    nodes: Option<Vec<String>>,

    /// Rollout policy to follow: waves, topology budgets, windows, drain
    #[arg(long, value_parser = object_name, value_name = "NAME")]
    policy: Option<String>,

    /// Nodes at once [default: 10 for a pre-pull, 1 for an upgrade]
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..), value_name = "COUNT")]
    concurrency: Option<i32>,

    /// Time for one node [default: 2h for a pre-pull, 30m for an upgrade]
    #[arg(long, value_parser = seconds, value_name = "DURATION")]
    node_timeout: Option<i32>,

    /// Share of the nodes that may fail; without it, the job halts above 10%, and --wait accepts none
    #[arg(long, value_parser = share, value_name = "SHARE")]
    tolerate: Option<Tolerance>,

    /// Fail a node that uses more than 80% of any of these: cpu, mem, disk
    #[arg(long, value_delimiter = ',', value_name = "RESOURCES")]
    check: Vec<String>,
}

fn seconds(text: &str) -> Result<i32, String> {
    let seconds = i32::try_from(parse_duration(text)?.as_secs()).ok();
    seconds.filter(|seconds| *seconds > 0).ok_or_else(|| "it must be at least 1s".to_owned())
}

impl JobFlags {
    /// The defaults are the kind's own.
    pub(crate) fn draft(
        &self,
        kind: WorkKind,
        concurrency: i32,
        timeout_seconds: i32,
    ) -> Result<Draft> {
        let mut draft = Draft {
            kind,
            stem: kind.short.to_owned(),
            annotations: BTreeMap::new(),
            fields: Fields::new(),
        };
        match self.nodes.as_deref().map(node_names).transpose()? {
            Some(names) if names.is_empty() => bail!("--nodes names no node"),
            Some(names) => draft.set("nodeNames", names),
            None => draft.set(
                "labelSelector",
                json!(self.selector.clone().unwrap_or_default().as_label_selector()),
            ),
        }
        draft.set("concurrency", self.concurrency.unwrap_or(concurrency));
        draft.set("timeoutSeconds", self.node_timeout.unwrap_or(timeout_seconds));
        if let Some(tolerance) = self.tolerate {
            draft.set("failureTolerate", tolerance.to_string());
        }
        let checks = CheckItem::parse_all(&self.check).map_err(anyhow::Error::msg)?;
        if !checks.is_empty() {
            draft.set("checkItems", checks.into_iter().map(CheckItem::name).collect::<Value>());
        }
        draft.annotate(POLICY_ANNOTATION, self.policy.as_deref());
        Ok(draft)
    }
}

#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) kind: WorkKind,
    /// The start of its name, unless the user gives one.
    pub(crate) stem: String,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) fields: Fields,
}

impl Draft {
    pub(crate) fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.fields.insert(field.to_owned(), value.into());
    }

    pub(crate) fn annotate(&mut self, key: &str, value: Option<&str>) {
        self.annotations.extend(value.map(|value| (key.to_owned(), value.to_owned())));
    }

    /// The job as the controller would read it, or the one that does the same work.
    pub(crate) fn job(&self) -> Result<Job> {
        Terms::parse(&self.fields).map_err(anyhow::Error::msg)?;
        let kind = WorkKind { desired: None, ..self.kind };
        let job = Self { kind, ..self.clone() }.manifest(&self.stem, None)?;
        Ok(serde_json::from_value(job)?)
    }

    /// At this version of the API, or the preferred one.
    pub(crate) fn manifest(&self, name: &str, version: Option<&str>) -> Result<Value> {
        let (kind, mut annotations) = (self.kind.api(), self.annotations.clone());
        let spec = match (self.kind.desired, self.kind.shape.template) {
            (Some(own), _) => {
                json!(own.spec_of(&self.fields, &mut annotations).map_err(|field| {
                    anyhow!(
                        "only a job has {field}, and the kind {} does not: leave that flag out",
                        kind.name
                    )
                })?)
            }
            (None, Some(template)) => json!({ template: self.fields }),
            (None, None) => json!(self.fields),
        };
        let mut metadata = json!({ "name": name });
        if !annotations.is_empty() {
            metadata["annotations"] = json!(annotations);
        }
        let api_version = format!("{}/{}", kind.group, version.unwrap_or(kind.versions[0]));
        Ok(
            json!({ "apiVersion": api_version, "kind": kind.name, "metadata": metadata, "spec": spec }),
        )
    }

    /// Also gives the object as the API server has stored it.
    pub(crate) async fn create(
        &self,
        cluster: &Cluster,
        name: &str,
        dry_run: DryRun,
    ) -> Result<(Found, Value)> {
        let endpoint = cluster.require(self.kind.api()).await?;
        let mut manifest = self.manifest(name, Some(endpoint.version()))?;
        // Others may edit a release or a set, and its revisions would all name this user.
        if self.kind.desired.is_none()
            && let Some(user) = cluster.user().await
        {
            manifest["metadata"]["annotations"][REQUESTED_BY_ANNOTATION] = json!(user);
        }
        let created = create_strictly(cluster, &endpoint, &manifest, dry_run).await?;
        let json = serde_json::value::to_raw_value(&created)?;
        Ok((Found::decode(self.kind, &endpoint, &json)?, created))
    }

    /// Not `generateName`, which `kubectl apply` refuses in a dry run's output.
    pub(crate) fn fresh_name(&self) -> Result<String> {
        let stem: String = self.stem.to_lowercase().chars().take(50).collect();
        let stem = stem.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        Ok(format!("{}-{:05x}", stem.trim_matches('-'), getrandom::u32()? >> 12))
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Output {
    Json,
    Yaml,
    Name,
}

/// How a job is made.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The new job")]
pub(crate) struct Submission {
    /// Its name; without it, one is made up
    #[arg(long, value_parser = object_name)]
    name: Option<String>,

    #[command(flatten)]
    dry_run: DryRunFlag,

    /// Print the job, or only its name
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Output>,

    /// Show its progress until it ends, and fail if it leaves nodes behind
    #[arg(short, long)]
    wait: bool,

    #[command(flatten)]
    limit: WaitFlags,
}

impl Submission {
    pub(crate) fn dry_run(&self) -> DryRun {
        self.dry_run.mode
    }

    /// Where text for people goes, so that it is not mixed into data.
    pub(crate) fn stream(&self) -> Stream {
        if self.output.is_some() { Stream::Err } else { Stream::Out }
    }

    /// Refuses flags that cannot go together, before anything is asked or made.
    pub(crate) fn check(&self) -> Result<()> {
        if !self.wait {
            self.limit.ensure_unset()?;
        }
        ensure!(
            !self.wait || self.dry_run() == DryRun::None,
            "a dry run leaves nothing to --wait for"
        );
        Ok(())
    }

    pub(crate) fn name_for(&self, draft: &Draft) -> Result<String> {
        ensure!(
            self.name.is_some() || draft.kind.desired.is_none(),
            "a {} outlasts what it names today, so give it a --name such as shops",
            draft.kind.short
        );
        self.name.clone().map_or_else(|| draft.fresh_name(), Ok)
    }

    /// A client's dry run needs no cluster.
    pub(crate) async fn submit(&self, connection: &Connection, draft: &Draft) -> Result<()> {
        let name = self.name_for(draft)?;
        if self.dry_run() == DryRun::Client {
            return self.announce(&draft.kind.full_name(&name), &draft.manifest(&name, None)?);
        }
        let cluster = connection.open().await?;
        let (found, created) = draft.create(&cluster, &name, self.dry_run()).await?;
        self.announce(&draft.kind.full_name(&name), &created)?;
        self.wait_if_asked(&cluster, &found).await
    }

    pub(crate) async fn wait_if_asked(&self, cluster: &Cluster, found: &Found) -> Result<()> {
        if self.wait {
            return Box::pin(follow(cluster, found, self.stream(), self.limit)).await;
        }
        if self.output.is_none() && self.dry_run() == DryRun::None {
            Stream::Err
                .say(format!("Follow it with: kubectl nodeward watch {}", found.job.meta.name))?;
        }
        Ok(())
    }

    /// For a retry of the object with this name, which makes no other.
    pub(crate) fn ensure_nothing_is_named(&self, name: &str) -> Result<()> {
        ensure!(
            self.name.is_none() && self.output.is_none(),
            "{name} begins a new revision, and no job is made: leave out --name and --output"
        );
        Ok(())
    }

    fn announce(&self, full_name: &str, job: &Value) -> Result<()> {
        match self.output {
            Some(Output::Json) => print_data(DataFormat::Json, job),
            Some(Output::Yaml) => print_data(DataFormat::Yaml, job),
            Some(Output::Name) => Ok(Stream::Out.say(full_name)?),
            None => Ok(Stream::Out.say(format!("{full_name} created{}", self.dry_run().suffix()))?),
        }
    }
}
