//! An empty cluster, a user without rights and a lost connection each say what to do.

use anyhow::{Context, Result};
use nodeward_testkit::Behavior::{Healthy, Offline};
use nodeward_testkit::proxy::Proxy;
use nodeward_tests::plugin::Plugin;
use nodeward_tests::{Ui, chart};
use serde_json::json;

use crate::world::{NEW, World, in_turn};

#[tokio::test]
async fn empty_forbidden_and_disconnected_states_say_what_to_do() -> Result<()> {
    let Some(mut world) = World::start().await? else { return Ok(()) };
    in_turn!(&world;
        an_empty_cluster_says_how_to_begin,
        a_user_sees_and_does_what_their_role_allows,
        a_lost_api_server_is_told_until_it_is_back,
        a_lost_page_server_is_told_until_it_is_back,
    );
    world.open("/").await?;
    world.launcher.terminate().await?;
    world.browser.sees("#attention", "No controller is running").await
}

async fn an_empty_cluster_says_how_to_begin(world: &World) -> Result<()> {
    let screens = [
        ("/", "Nothing needs a person now."),
        ("/", "To start one, apply a HostRelease"),
        ("/", "The cluster has no nodes."),
        ("/rollouts", "The cluster has no release, set or job."),
        ("/rollouts/release/gone", "This page sees no such rollout."),
        ("/fuses", "No Fluid runtime has fuses here."),
        ("/nonsense", "Start from the overview"),
    ];
    for (path, advice) in screens {
        world.open(path).await?;
        world.browser.sees("main", advice).await?;
    }
    Ok(())
}

/// With the roles of the chart, which are granted while the page is open.
async fn a_user_sees_and_does_what_their_role_allows(world: &World) -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let browser = &world.browser;
    world.add("tills", "lyon-1", &Offline).await?;
    let release = world.release("tills", NEW, json!({})).await?;
    let user = world.user("bo").await?;
    let ui = Ui::start(user.kubeconfig(), &[]).await?;
    browser.open(ui.link.as_str()).await?;
    browser.sees("#banners", "You may not list nodes, noderollouts").await?;
    browser.sees("#banners", "Ask an administrator for the role nodeward-viewer").await?;
    browser
        .sees("#attention", "Nothing, in the part of the cluster that this page can see")
        .await?;
    Plugin::on(user.kubeconfig()).run("why lyon-1").await?.failed("You may not list nodes");

    let rendered =
        chart::render(&json!({"image": {"repository": "registry.example/nodeward"}})).await?;
    let grant = async |name: &str| {
        let is_role =
            |it: &&serde_json::Value| it["kind"] == "ClusterRole" && it["metadata"]["name"] == name;
        world.apply(rendered.iter().find(is_role).context("the chart lacks the role")?).await?;
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": "bo"}],
        });
        world.apply(&binding).await
    };
    grant("nodeward-viewer").await?;
    browser.loses("#banners", "You may not").await?;
    browser.click("#open a", "tills").await?;
    browser.click(".actions a", "Pause").await?;
    browser
        .sees(
            "[role=alert]",
            "You may not create rolloutactions. Ask someone who has the role nodeward-on-call",
        )
        .await?;
    assert_eq!(browser.text("button").await?, "");

    grant("nodeward-on-call").await?;
    let plugin = Plugin::on(user.kubeconfig());
    nodeward_testkit::eventually("the role is in force", async || {
        let ended = plugin.run("pause tills --dry-run=server").await?;
        ended.err.is_empty().then_some(()).context(ended.err)
    })
    .await?;
    browser.open(&ui.at("/rollouts/release/tills/abort")).await?;
    browser.click("button", "Abort").await?;
    release.is("Stalled", "aborted by bo").await?;
    browser.click(".actions a", "Retry").await?;
    browser
        .sees(
            "[role=alert]",
            "You may not patch hostreleases. Ask someone who has the role nodeward-releaser",
        )
        .await
}

async fn a_lost_api_server_is_told_until_it_is_back(world: &World) -> Result<()> {
    let (browser, proxy) = (&world.browser, Proxy::start(world).await?);
    world.add("far", "far-1", &Healthy).await?;
    proxy.set_cut(true);
    let ui = Ui::start(proxy.kubeconfig(), &[]).await?;
    browser.open(&ui.at("/search?q=far")).await?;
    browser.sees("#banners", "The API server cannot be asked").await?;
    proxy.set_cut(false);
    browser.sees("tbody", "far-1").await?;
    browser.loses("#banners", "API server").await?;

    proxy.set_cut(true);
    browser.sees("#banners", "is lost, so this may be out of date. Check your network").await?;
    browser.sees("tbody", "far-1").await?;
    world.add("far", "far-2", &Healthy).await?;
    proxy.set_cut(false);
    browser.sees("tbody", "far-2").await?;
    browser.loses("#banners", "out of date").await
}

async fn a_lost_page_server_is_told_until_it_is_back(world: &World) -> Result<()> {
    let port = nodeward_testkit::free_port()?.to_string();
    let (browser, flags) = (&world.browser, ["--port", &port]);
    let ui = Ui::start(world.ana.kubeconfig(), &flags).await?;
    browser.open(&ui.at("/search")).await?;
    assert_eq!(browser.text("#unreachable").await?, "");
    let second = Plugin::on(world.kubeconfig()).run(&format!("ui --port {port}")).await?;
    second.failed("choose another with --port");

    drop(ui);
    browser.sees("#unreachable", "Run kubectl nodeward ui again").await?;
    world.add("back", "back-1", &Healthy).await?;
    let _ui = Ui::start(world.ana.kubeconfig(), &flags).await?;
    browser.sees("tbody", "back-1").await?;
    browser.loses("#unreachable", "lost").await
}
