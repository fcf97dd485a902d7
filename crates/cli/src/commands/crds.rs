use anyhow::Result;
use serde_json::json;

use crate::job::UPGRADE;
use crate::show::{DataFormat, Stream, print_data};

#[derive(Debug, clap::Args)]
pub(crate) struct Crds {
    /// As the chart's value of this name
    #[arg(long, value_enum, default_value_t = Platform::Kubeedge)]
    platform: Platform,

    /// Form of the output
    #[arg(short, long, value_enum, default_value_t = DataFormat::Yaml, value_name = "FORMAT")]
    output: DataFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Platform {
    /// Without the two job CRDs, which would overwrite KubeEdge's
    Kubeedge,
    /// With them
    Kubernetes,
}

impl Crds {
    pub(super) fn run(self) -> Result<()> {
        let mut crds =
            [nodeward_rollout::crd::shared(), nodeward_prepull::crds(), nodeward_upgrade::crds()]
                .concat();
        if self.platform == Platform::Kubeedge {
            crds.retain(|crd| crd.spec.group != UPGRADE.kind.group);
        }
        if self.output == DataFormat::Json {
            return print_data(
                self.output,
                &json!({ "apiVersion": "v1", "kind": "List", "items": crds }),
            );
        }
        for crd in crds {
            Stream::Out.write("---\n")?;
            print_data(self.output, &crd)?;
        }
        Ok(())
    }
}
