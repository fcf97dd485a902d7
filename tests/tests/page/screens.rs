//! What each screen shows of shops with a dark site, a failed canary and a wave that waits.

use anyhow::Result;
use nodeward_testkit::Behavior::{FailingPulls, Healthy, Offline};
use nodeward_testkit::NodeSpec;
use nodeward_tests::UpgradeJob;
use nodeward_tests::plugin::Plugin;
use serde_json::{Value, json};

use crate::why;
use crate::world::{CRASHING, NEW, OURS, World, in_turn};

const HOSTILE: &str =
    "<img src=x onerror=\"document.title='taken'\"><script>document.title='taken'</script>\u{202e}";
const SCREENS: [&str; 10] = [
    "/",
    "/rollouts",
    "/rollouts/release/tills",
    "/rollouts/release/kiosks",
    "/rollouts/prepull/odd",
    "/rollouts/release/tills/approve",
    "/nodes/rome-1",
    "/nodes/odd-1",
    "/search",
    "/domains",
];

#[tokio::test]
async fn each_screen_and_why_tell_what_is_happening() -> Result<()> {
    let Some(mut world) = World::start().await? else { return Ok(()) };
    set_the_scene(&world).await?;
    in_turn!(&world;
        the_overview_leads_with_what_needs_a_person,
        a_rollout_shows_its_waves_and_sites,
        failures_are_grouped_by_cause,
        a_node_shows_its_last_lines_and_history,
        search_finds_a_node_a_site_and_a_cause,
        domains_are_shown_without_tokens,
        hostile_text_stays_text,
        each_screen_fits_a_phone_and_loads_nothing_from_elsewhere,
        it_follows_the_colour_scheme_and_needs_no_colours,
        why::it_ends_with_the_next_command,
        why::it_tells_a_dark_site_and_warns_of_skew,
        why::it_names_what_keeps_a_well_node_out,
        why::its_command_reaches_the_same_cluster_and_works,
        why::it_suspects_the_change_that_took_a_node_down,
        a_change_shows_by_itself_and_keeps_the_focus,
        a_job_that_halted_after_its_canaries_shows_that_wave,
    );
    world.launcher.terminate().await?;
    in_turn!(&world; a_second_resume_waits_for_the_first, a_broken_record_is_told_and_stops_no_other);
    Ok(())
}

async fn set_the_scene(world: &World) -> Result<()> {
    world.add("tills", "bern-1 bern-2 oslo-1 oslo-2", &Healthy).await?;
    world.add("tills", "lyon-1 lyon-2", &Offline).await?;
    world.add("kiosks", "rome-1 rome-2", &Healthy).await?;
    world.add("odd", "odd-1 odd-2", &FailingPulls(format!("{HOSTILE} password=hunter2"))).await?;
    world.add("odd", "odd-3", &FailingPulls("the disk is broken".into())).await?;
    world
        .fleet
        .add([NodeSpec::new("attic").version("v1.30.2"), NodeSpec::new("shed").version("v1.32.2")])
        .await?;
    world.veto("oslo-2", "stocktaking").await?;
    let window = json!({"start": "00:00", "end": "00:00"});
    let policy = json!({"waves": [1], "soak": "1s", "approval": "Manual", "windows": [window], "topology": [{"label": "site", "maxUnavailable": 1}]});
    let tills = world.release("tills", NEW, policy).await?;
    let kiosks = world.release("kiosks", CRASHING, json!({"waves": [1]})).await?;
    // A pause holds its next try, so that the scene stands still. The failure must stay in sight.
    kiosks.is("Stalled", "rolled back").await?;
    let target = json!({"kind": "HostRelease", "name": "kiosks", "uid": kiosks.get().await?["metadata"]["uid"]});
    let spec = json!({"action": "Pause", "target": target, "by": HOSTILE, "reason": format!("{HOSTILE} token=hunter2")});
    world.apply(&json!({"apiVersion": OURS, "kind": "RolloutAction", "metadata": {"name": "odd"}, "spec": spec})).await?;
    world.prepull("odd").await?.tells("3 failed").await?;
    tills.tells("wave 2 waits for approval").await?;
    let is_held =
        |entry: &Value| entry["phase"] == "Pending" && entry["findings"]["retries"].is_u64();
    kiosks.entry_when("rome-1", is_held).await.map(drop)
}

async fn the_overview_leads_with_what_needs_a_person(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.open("/").await?;
    browser.sees("#attention article:first-of-type", "kiosks is stopped").await?;
    browser.sees("#attention", "rome-1: its last try failed: rolled back to v1.33.4").await?;
    browser.sees("#attention", "tills waits for approval").await?;
    browser.sees("#attention", "Held by a veto: 1 node").await?;
    browser.sees("#attention", "Past the limit of version skew: 1 node").await?;
    browser
        .sees("#open", "1 of 6 nodes current, 3 pending, 2 offline, wave 1 of 2 Forecast: ends")
        .await?;
    browser.sees("#dark", "lyon 2 nodes").await?;
    browser.sees("#versions", "kubelet v1.33.5 1 0 kubelet v1.33.4 10 2").await?;
    assert_eq!(browser.eval("document.querySelector('main section').id").await?, "attention");
    browser.click("nav a", "Rollouts").await?;
    browser.sees("main", "odd ImagePrePullJob").await
}

async fn a_rollout_shows_its_waves_and_sites(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.open("/rollouts/release/tills").await?;
    browser
        .sees("#waves", "Wave 1 passed 1 node · soak of 1s · gates passed: each node's workloads")
        .await?;
    browser.sees("#waves", "Wave 2 waits for approval").await?;
    browser.sees("#waves", "Window always open").await?;
    browser.sees("#state", "if approved now").await?;
    let bars = "[...document.querySelectorAll('.wave > .track rect')].map((it) => it.getAttribute('class'))";
    assert_eq!(browser.eval(bars).await?, json!(["work", "soak", "expected", "window"]));

    browser.sees("#map", "oslo lyon is dark bern").await?;
    let cells =
        browser.eval("[...document.querySelectorAll('a.cell')].map((it) => it.title)").await?;
    let expected = [
        "oslo-2: held",
        "oslo-1: pending",
        "lyon-1: offline",
        "lyon-2: offline",
        "bern-1: done",
        "bern-2: pending",
    ];
    assert_eq!(cells, json!(expected));
    browser.click("a.cell.held", "").await?;
    browser.sees("#warnings", "nodeward.dev/not-now: stocktaking").await
}

async fn failures_are_grouped_by_cause(world: &World) -> Result<()> {
    world.open("/rollouts/prepull/odd").await?;
    world.browser.sees("#causes article:first-of-type", "2 nodes failed").await?;
    world.browser.sees("#causes article:first-of-type", "odd-1, odd-2").await?;
    world.browser.sees("#causes article:last-of-type", "the disk is broken odd-3").await
}

async fn a_node_shows_its_last_lines_and_history(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.open("/nodes/rome-1").await?;
    browser.sees("#rollouts", "release/kiosks failed").await?;
    browser.sees(".log", "panic: a simulated crash").await?;
    browser.sees("#next", "kubectl nodeward status release/kiosks").await?;
    browser.sees("#history", "kiosks #1 upgrade to v1.33.6").await?;
    world.open("/nodes/nowhere").await?;
    browser.sees("main", "This page sees no such node").await
}

async fn search_finds_a_node_a_site_and_a_cause(world: &World) -> Result<()> {
    let browser = &world.browser;
    let searches = [
        ("BERN-2", "bern-2"),
        ("lyon", "lyon-1 lyon-2"),
        ("disk is broken", "odd-3"),
        ("held", "oslo-2"),
    ];
    for (words, nodes) in searches {
        world.open("/").await?;
        browser.press(&format!("/{words}\n")).await?;
        browser.sees("h1", words).await?;
        assert_eq!(browser.text("tbody td:first-child").await?, nodes);
    }
    // The address is all that a colleague needs.
    assert_eq!(browser.eval("location.href").await?, world.ui.at("/search?q=held"));
    world.open("/search?site=oslo&rollout=release%2Ftills").await?;
    assert_eq!(browser.text("tbody td:first-child").await?, "oslo-1 oslo-2");
    world.open("/search?q=nothing+like+this").await?;
    browser.sees("main", "Try part of a node's name").await
}

async fn domains_are_shown_without_tokens(world: &World) -> Result<()> {
    world.open("/domains").await?;
    world.browser.sees("main", "The cluster has no Kuscia Domain").await?;
    world.apply(&json!(nodeward_domain_status::crds()[0])).await?;
    let domain = json!({"apiVersion": "kuscia.secretflow/v1alpha1", "kind": "Domain", "metadata": {"name": "alice"}, "spec": {}});
    let tokens =
        json!({"status": {"deployTokenStatuses": [{"token": "hunter2", "state": "unused"}]}});
    world.apply(&domain).await?.patch_status(&tokens).await?;
    let label = json!({"metadata": {"labels": {"kuscia.secretflow/namespace": "alice"}}});
    world.object("v1", "Node", "lyon-1").patch(&label).await?;
    world.browser.sees("main", "alice lyon-1").await?;
    world.browser.sees("main", "Unknown (NodeStatusUnknown)").await
}

async fn hostile_text_stays_text(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.veto("odd-1", HOSTILE).await?;
    let version = json!({"status": {"nodeInfo": {"kubeletVersion": HOSTILE}}});
    world.object("v1", "Node", "odd-2").patch_status(&version).await?;

    let typed = "/search?q=%22%3E%3Cimg+src%3Dx%3E";
    let shown = [
        "/",
        "/rollouts/prepull/odd",
        "/rollouts/release/kiosks",
        "/rollouts/release/kiosks/resume",
        "/nodes/odd-1",
        "/search",
        typed,
    ];
    for path in shown {
        world.open(path).await?;
        browser.sees("main", "<img src=x").await?;
        assert_eq!(
            browser.eval("document.querySelectorAll('img, body script').length").await?,
            0,
            "{path}"
        );
        assert_ne!(browser.eval("document.title").await?, "taken", "{path}");
    }
    for path in SCREENS {
        let (_, page) = world.ui.send(&format!("GET {path}"), &["Host: localhost"], "").await?;
        assert!(!page.contains("hunter2") && !page.contains('\u{202e}'), "{path}: {page}");
    }
    Ok(())
}

async fn each_screen_fits_a_phone_and_loads_nothing_from_elsewhere(world: &World) -> Result<()> {
    for path in SCREENS {
        world.open(path).await?;
        world.browser.fits_a_phone().await?;
        let origins = "[...new Set(performance.getEntriesByType('resource').map((it) => new URL(it.name).origin))]";
        assert_eq!(world.browser.eval(origins).await?, json!([world.ui.at("")]), "{path}");
    }
    Ok(())
}

async fn it_follows_the_colour_scheme_and_needs_no_colours(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.open("/rollouts/release/tills").await?;
    let red_of =
        |property| format!("Number(getComputedStyle(document.body).{property}.match(/\\d+/)[0])");
    let is_dark = format!("{} < {}", red_of("backgroundColor"), red_of("color"));
    for scheme in ["dark", "light"] {
        browser.prefer(scheme).await?;
        assert_eq!(browser.eval(&is_dark).await?, scheme == "dark");
    }
    let marks = "new Set([...document.querySelectorAll('.legend .cell')].map((it) => getComputedStyle(it, '::before').content)).size";
    assert_eq!(browser.eval(marks).await?, 6);
    Ok(())
}

async fn a_change_shows_by_itself_and_keeps_the_focus(world: &World) -> Result<()> {
    let browser = &world.browser;
    world.open("/").await?;
    browser.sees("#dark", "lyon").await?;
    browser.eval("document.querySelector('#open a[href$=tills]').focus()").await?;
    world.fleet.set("lyon-1", Healthy).await?;
    world.veto("bern-2", "a new till is being fitted").await?;
    browser.loses("#dark", "lyon").await?;
    browser.sees("#attention", "bern-2").await?;
    browser.press("\n").await?;
    browser.sees("h1", "tills").await
}

async fn a_job_that_halted_after_its_canaries_shows_that_wave(world: &World) -> Result<()> {
    world.add("two", "first-1", &Healthy).await?;
    world.add("two", "second-1", &FailingPulls("the disk is broken".into())).await?;
    world.policy("two", json!({"canaries": {"matchLabels": {"site": "first"}}})).await?;
    let fields = json!({"images": ["two:1"], "nodeNames": ["first-1", "second-1"]});
    let manifest = json!({
        "apiVersion": "operations.kubeedge.io/v1alpha2", "kind": "ImagePrePullJob",
        "metadata": {"name": "two", "annotations": {"nodeward.dev/policy": "two"}},
        "spec": {"imagePrePullTemplate": fields},
    });
    UpgradeJob::apply(world, &manifest).await?.fails().await?;
    world.open("/rollouts/prepull/two").await?;
    world.browser.sees("#waves", "Wave 1 passed 1 node Wave 2 stopped 1 node").await
}

/// The first lifts the pause. A second would set the failure aside, which nobody has asked for.
async fn a_second_resume_waits_for_the_first(world: &World) -> Result<()> {
    let plugin = Plugin::on(world.kubeconfig());
    plugin.run("resume kiosks").await?.succeeded();
    plugin.run("resume kiosks").await?.failed("has yet to apply an earlier resume");
    assert_eq!(world.actions_for("kiosks").await?.len(), 2);
    Ok(())
}

async fn a_broken_record_is_told_and_stops_no_other(world: &World) -> Result<()> {
    let release = world.object(OURS, "HostRelease", "tills").get().await?;
    let record = release["status"]["revision"]["record"]["name"].as_str().unwrap_or_default();
    for slice in
        world.list(OURS, "NodeRolloutSlice", &format!("nodeward.dev/rollout={record}")).await?
    {
        let name = slice["metadata"]["name"].as_str().unwrap_or_default();
        world.object(OURS, "NodeRolloutSlice", name).delete().await?;
    }
    world.open("/").await?;
    world.browser.sees("#attention", "tills cannot be read").await?;
    world.browser.sees("#attention", "kiosks is stopped").await?;
    world.open("/nodes/bern-2").await?;
    world
        .browser
        .sees("#warnings", "This answer may lack a rollout: cannot read the status of tills")
        .await
}
