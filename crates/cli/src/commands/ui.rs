use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use tokio::net::TcpListener;

use crate::cluster::Connection;
use crate::live::SiteFlag;
use crate::show::{Page, Stream, Tone};
use crate::ui::{App, Secret};

#[derive(Debug, clap::Args)]
pub(crate) struct Ui {
    /// Port on 127.0.0.1; with 0, any that is free
    #[arg(long, default_value_t = 8470)]
    port: u16,

    /// Offer no action, and refuse every write
    #[arg(long)]
    read_only: bool,

    #[command(flatten)]
    site: SiteFlag,
}

impl Ui {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.with_context(|| {
                format!("cannot listen on port {}; choose another with --port", self.port)
            })?;
        let secret = (!self.read_only).then(Secret::new).transpose()?;
        let fragment = secret.as_ref().map(Secret::as_fragment).unwrap_or_default();

        let mut page = Page::on(Stream::Out);
        page.line(format!("The page for {} runs until Ctrl-C. Open:", cluster.server));
        page.line(Tone::Verbatim.on(format!("  http://{}/{fragment}", listener.local_addr()?)));
        if secret.is_some() {
            page.line("That link lets a browser act in your name, so keep it to yourself.");
        }
        page.print()?;

        let app = App::start(cluster, connection.as_flags(), self.site, secret);
        tokio::select! {
            served = app.serve(listener) => Ok(served?),
            _ = tokio::signal::ctrl_c() => Ok(()),
        }
    }
}
