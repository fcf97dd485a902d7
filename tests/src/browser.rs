//! A real Chromium, driven through `chromedriver`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use nodeward_testkit::{Process, Tool, eventually, free_port};
use serde_json::{Value, json};
use tempfile::TempDir;
use url::Url;

const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--window-size=1280,900",
    // These keep all its traffic on loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
];
const PHONE_WIDTH: u32 = 360;

/// One tab of a browser that has stored nothing yet.
pub struct Browser {
    client: Client,
    _processes: [Process; 2],
    _profile: TempDir,
}

impl Browser {
    /// `None`, after a skip, if Chromium or its driver is missing.
    pub async fn start() -> Result<Option<Self>> {
        let tools = Tool::Chromium.or_skip().await?.zip(Tool::ChromeDriver.or_skip().await?);
        let Some((chromium, driver)) = tools else { return Ok(None) };
        let (profile, debug_port, port) = (TempDir::new()?, free_port()?, free_port()?);
        // Started here, since one that the driver starts would outlive a killed test.
        let mut command = Command::new(chromium);
        command.env("HOME", profile.path()).env("TMPDIR", profile.path()).args(FLAGS);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // Its sandbox does not start for root.
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--remote-debugging-port={debug_port}")).arg("about:blank");
        let chromium = Process::spawn(&mut command)?;
        let driver = Process::spawn(Command::new(driver).arg(format!("--port={port}")))?;
        chromium.wait_for_log("DevTools listening").await?;

        let options = json!({"debuggerAddress": format!("127.0.0.1:{debug_port}")});
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities([("goog:chromeOptions".to_owned(), options)].into_iter().collect());
        let address = format!("http://127.0.0.1:{port}");
        let client =
            eventually("the driver answers", async || Ok(builder.connect(&address).await?));
        Ok(Some(Self { client: client.await?, _processes: [driver, chromium], _profile: profile }))
    }

    /// Returns when the page has loaded.
    pub async fn open(&self, address: &str) -> Result<()> {
        Ok(self.client.goto(address).await?)
    }

    /// The value of a JavaScript expression.
    pub async fn eval(&self, expression: &str) -> Result<Value> {
        Ok(self.client.execute(&format!("return {expression}"), Vec::new()).await?)
    }

    /// The visible text of all elements that match a selector, with single spaces between words.
    pub async fn text(&self, selector: &str) -> Result<String> {
        let shown = format!(
            "[...document.querySelectorAll({})].filter((it) => it.checkVisibility())",
            json!(selector)
        );
        let text = self.eval(&format!("{shown}.map((it) => it.innerText).join(' ')")).await?;
        Ok(text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" "))
    }

    /// Waits until the [`text`](Self::text) of a selector has these words.
    pub async fn sees(&self, selector: &str, words: &str) -> Result<()> {
        self.until(selector, words, true).await
    }

    /// Waits until the [`text`](Self::text) of a selector lacks these words.
    pub async fn loses(&self, selector: &str, words: &str) -> Result<()> {
        self.until(selector, words, false).await
    }

    async fn until(&self, selector: &str, words: &str, are_there: bool) -> Result<()> {
        let verb = if are_there { "shows" } else { "lacks" };
        eventually(&format!("{selector} {verb} {words:?}"), async || {
            let text = self.text(selector).await?;
            ensure!(
                text.contains(words) == are_there,
                "the page has: {}",
                self.text("body").await?
            );
            Ok(())
        })
        .await
    }

    /// Clicks the first element that matches a selector and shows these words, once there is one.
    pub async fn click(&self, selector: &str, words: &str) -> Result<()> {
        eventually(&format!("{selector} with {words:?} is clicked"), async || {
            for element in self.client.find_all(Locator::Css(selector)).await? {
                if element.text().await?.contains(words) {
                    return Ok(element.click().await?);
                }
            }
            None.context(format!("the page has: {}", self.text("body").await?))
        })
        .await
    }

    /// Presses keys, wherever the focus is. `\n` is Enter, and `\t` is Tab.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let keys = keys.chars().map(|key| match key {
            '\n' => fantoccini::key::Key::Enter.into(),
            '\t' => fantoccini::key::Key::Tab.into(),
            other => other,
        });
        let presses = keys.flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        let actions = presses.fold(KeyActions::new("keyboard".to_owned()), InputSource::then);
        Ok(self.client.perform_actions(actions).await?)
    }

    /// Makes the system's colour scheme `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.client.issue_cmd(DevTools("Emulation.setEmulatedMedia", features)).await?;
        Ok(())
    }

    /// Fails if the page has to be scrolled sideways at a phone's width.
    pub async fn fits_a_phone(&self) -> Result<()> {
        let screen =
            json!({"width": PHONE_WIDTH, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.client.issue_cmd(DevTools("Emulation.setDeviceMetricsOverride", screen)).await?;
        let widths = self.eval("[innerWidth, document.documentElement.scrollWidth]").await?;
        self.client.issue_cmd(DevTools("Emulation.clearDeviceMetricsOverride", json!({}))).await?;
        ensure!(
            widths[0] == PHONE_WIDTH && widths[1].as_u64() <= widths[0].as_u64(),
            "the screen and {} have the widths {widths}",
            self.client.current_url().await?
        );
        Ok(())
    }
}

/// A command of Chromium's own protocol, with its parameters.
#[derive(Debug)]
struct DevTools(&'static str, Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, url::ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &Url) -> (http::Method, Option<String>) {
        (http::Method::POST, Some(json!({"cmd": self.0, "params": self.1}).to_string()))
    }
}
