//! Dark sites, gates, windows and people's actions, on a real API server with simulated nodes.

mod actions;
mod clocks;
mod errors;
mod gates;
mod limits;
mod manual;
mod misjudged;
mod servers;
mod silence;
mod world;

/// Runs these cases side by side on one world, and names each that fails.
#[macro_export]
macro_rules! cases {
    ($world:expr; $($case:ident),+ $(,)?) => {{
        use futures::FutureExt;
        let world = $world;
        let cases = vec![$(
            std::panic::AssertUnwindSafe($case(world)).catch_unwind().map(|end| match end {
                Ok(Ok(())) => None,
                Ok(Err(error)) => Some(format!("case {} failed: {error:#}", stringify!($case))),
                Err(_) => Some(format!("case {} failed: it panicked", stringify!($case))),
            }).boxed_local()
        ),+];
        let failures: Vec<_> = futures::future::join_all(cases).await.into_iter().flatten().collect();
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n"));
    }};
}
