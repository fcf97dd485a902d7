//! Who may read the page, and who may act through it.

use anyhow::{Context, Result};
use nodeward_testkit::output;
use nodeward_tests::Ui;
use tokio::process::Command;

use crate::world::{OURS, World};

const PAUSE_ALL: &str = "POST /all/pause";
const LOCAL: &str = "Host: localhost";

/// A form that lacks only the secret.
async fn answer(world: &World) -> Result<String> {
    world.open("/all/pause").await?;
    let question = world.browser.eval("document.forms.confirm.question.value").await?;
    Ok(format!("question={}", question.as_str().context("it is no text")?))
}

fn secret(world: &World) -> Result<&str> {
    world.ui.link.fragment().context("the link has no secret")
}

async fn count_actions(world: &World) -> Result<usize> {
    Ok(world.list(OURS, "RolloutAction", "").await?.len())
}

pub(crate) async fn a_foreign_host_or_origin_is_refused(world: &World) -> Result<()> {
    let (form, before) =
        (format!("{}&{}", answer(world).await?, secret(world)?), count_actions(world).await?);
    let foreign: [&[&str]; 3] = [
        &["Host: shop.example"],
        &[LOCAL, "Origin: http://shop.example"],
        &[LOCAL, "Origin: null"],
    ];
    for headers in foreign {
        for request in ["GET /", "GET /page.js", PAUSE_ALL] {
            let (code, body) = world.ui.send(request, headers, &form).await?;
            assert!(
                code == 403 && body.starts_with("Refused"),
                "{request} {headers:?}: {code} {body}"
            );
        }
    }
    assert_eq!(count_actions(world).await?, before);
    assert_eq!(world.ui.send("GET /", &[LOCAL, "Origin: http://localhost"], "").await?.0, 200);
    Ok(())
}

pub(crate) async fn a_write_needs_the_secret_which_no_page_holds(world: &World) -> Result<()> {
    let (browser, answer, before) =
        (&world.browser, answer(world).await?, count_actions(world).await?);
    let value = secret(world)?.trim_start_matches("secret=");
    for form in
        [answer.clone(), format!("{answer}&secret="), format!("{answer}&secret={}", &value[1..])]
    {
        assert_eq!(world.ui.send(PAUSE_ALL, &[LOCAL], &form).await?.0, 403, "{form}");
    }
    for request in ["GET /", "GET /all/pause", "GET /page.js", PAUSE_ALL] {
        assert!(!world.ui.send(request, &[LOCAL], &answer).await?.1.contains(value), "{request}");
    }
    browser.open(world.ui.link.as_str()).await?;
    assert_eq!(browser.eval("location.href").await?, world.ui.at("/"));

    // As after a restart of the page, the browser has kept the secret of another run.
    browser.eval("localStorage.setItem('secret', 'old')").await?;
    world.open("/all/pause").await?;
    browser.click("button", "Pause").await?;
    browser.sees("[role=alert]", "lacks the secret of this run").await?;
    assert_eq!(count_actions(world).await?, before);
    browser.click("input[name=secret]", "").await?;
    browser.press(&format!("{}\n", world.ui.link)).await?;
    browser.sees("#attention", "All rollouts are paused").await
}

/// Only root can be another user, and only Linux tells who is at the other end.
pub(crate) async fn another_user_of_the_machine_is_refused(world: &World) -> Result<()> {
    const NOBODY: u32 = 65534;
    if !cfg!(target_os = "linux") || !rustix::process::geteuid().is_root() {
        nodeward_testkit::skip("being another user takes root on Linux");
        return Ok(());
    }
    let mut curl = Command::new("curl");
    curl.uid(NOBODY).args(["--disable", "--silent", "--noproxy", "*", &world.ui.at("/")]);
    let page = output(&mut curl).await?;
    assert!(page.starts_with("This page belongs to another user"), "{page}");
    Ok(())
}

pub(crate) async fn read_only_hides_and_refuses_every_action(world: &World) -> Result<()> {
    let (browser, answer, before) =
        (&world.browser, answer(world).await?, count_actions(world).await?);
    let ui = Ui::start(world.ana.kubeconfig(), &["--read-only"]).await?;
    assert_eq!(ui.link.fragment(), None);
    for path in ["/", "/rollouts/release/held"] {
        world.open(path).await?;
        browser.sees("main .button", "…").await?;
        browser.open(&ui.at(path)).await?;
        browser.sees("main", "held").await?;
        assert_eq!(browser.text("main .button").await?, "");
    }
    let (code, page) = ui.send(PAUSE_ALL, &[LOCAL], &format!("{answer}&secret=")).await?;
    assert!(code == 403 && page.contains("--read-only"), "{code} {page}");
    assert_eq!(count_actions(world).await?, before);
    Ok(())
}
