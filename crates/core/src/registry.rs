//! The controllers of a process, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Client;
use tokio::task::JoinSet;

use crate::supervise::supervise;
use crate::{Context, Controller, Health};

/// Holds controllers and runs them.
#[derive(Default)]
pub struct Registry {
    controllers: Vec<Arc<dyn Controller>>,
    /// The clients of the controllers that work on another cluster.
    clients: BTreeMap<&'static str, Client>,
    health: Health,
}

/// A name that the registry cannot take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// Two controllers have this name.
    #[error("a controller named {0:?} is already registered")]
    Duplicate(&'static str),
    /// No controller has this name.
    #[error("unknown controller {name:?}; the known ones are {}", known.join(", "))]
    Unknown {
        /// The name as given.
        name: String,
        /// The names there are.
        known: Vec<&'static str>,
    },
    /// A selection leaves nothing to run.
    #[error("{0:?} selects no controller; to run all but one, write \"*,-name\"")]
    NoneSelected(String),
}

impl Registry {
    /// Adds a controller.
    pub fn register(&mut self, controller: impl Controller) -> Result<(), RegistryError> {
        if self.get(controller.name()).is_ok() {
            return Err(RegistryError::Duplicate(controller.name()));
        }
        self.controllers.push(Arc::new(controller));
        Ok(())
    }

    /// Has the controller of this name work on another cluster than that of [`run`](Self::run)'s
    /// context. It gets a Node cache of its own, and its Events go to that cluster.
    pub fn set_client(&mut self, name: &'static str, client: Client) {
        self.clients.insert(name, client);
    }

    /// The controller of this name.
    pub fn get(&self, name: &str) -> Result<&dyn Controller, RegistryError> {
        self.controllers().find(|controller| controller.name() == name).ok_or_else(|| {
            RegistryError::Unknown {
                name: name.to_owned(),
                known: self.controllers().map(Controller::name).collect(),
            }
        })
    }

    /// All controllers, in the order of registration.
    pub fn controllers(&self) -> impl Iterator<Item = &dyn Controller> {
        self.controllers.iter().map(AsRef::as_ref)
    }

    /// Keeps the controllers that `selection` names, as kube-controller-manager's `--controllers`
    /// does: `*` is all, `name` adds one and `-name` leaves one out.
    pub fn select(mut self, selection: &str) -> Result<Self, RegistryError> {
        let terms: Vec<&str> =
            selection.split(',').map(str::trim).filter(|term| !term.is_empty()).collect();
        for term in terms.iter().filter(|term| **term != "*") {
            self.get(term.strip_prefix('-').unwrap_or(term))?;
        }
        self.controllers.retain(|controller| {
            let name = controller.name();
            let left_out = terms.iter().any(|term| term.strip_prefix('-') == Some(name));
            !left_out && (terms.contains(&"*") || terms.contains(&name))
        });
        if self.controllers.is_empty() {
            return Err(RegistryError::NoneSelected(selection.to_owned()));
        }
        Ok(self)
    }

    /// A live view of what each controller is doing.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// Runs every controller until this future is dropped. One whose CRDs are absent waits for
    /// them. One that fails or panics is restarted with backoff, and the others carry on.
    /// One that the context's [term](Context::during) leaves to another process waits for its turn.
    pub async fn run(&self, context: Context) {
        let mut running = JoinSet::new();
        for controller in &self.controllers {
            let context = match self.clients.get(controller.name()) {
                Some(client) => context.with_client(client.clone()),
                None => context.clone(),
            };
            let (controller, health) = (controller.clone(), self.health());
            running.spawn(async move {
                context.wait_for_turn(controller.name()).await;
                supervise(controller, context, health).await;
            });
        }
        running.join_all().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use super::*;
    use crate::{BoxError, ControllerState, Metrics, Settings};

    #[derive(Clone, Copy)]
    enum Habit {
        Works,
        Fails,
        Panics,
    }

    struct Probe(&'static str, Habit, Arc<AtomicUsize>);

    #[async_trait::async_trait]
    impl Controller for Probe {
        fn name(&self) -> &'static str {
            self.0
        }

        async fn run(&self, _: Context) -> Result<(), BoxError> {
            self.2.fetch_add(1, Ordering::Relaxed);
            match self.1 {
                Habit::Works => std::future::pending().await,
                Habit::Fails => Err("out of luck".into()),
                Habit::Panics => panic!("out of bounds"),
            }
        }
    }

    fn registry() -> Registry {
        let mut registry = Registry::default();
        for name in ["a", "b", "c"] {
            registry.register(Probe(name, Habit::Works, Arc::default())).unwrap();
        }
        registry
    }

    fn selected(selection: &str) -> Result<Vec<&'static str>, RegistryError> {
        Ok(registry().select(selection)?.controllers().map(Controller::name).collect())
    }

    #[test]
    fn a_name_can_be_registered_once() {
        let again = registry().register(Probe("b", Habit::Works, Arc::default()));
        assert_eq!(again, Err(RegistryError::Duplicate("b")));
    }

    #[test]
    fn selections_read_as_kube_controller_managers_do() {
        assert_eq!(selected("*").unwrap(), ["a", "b", "c"]);
        assert_eq!(selected(" c, a,").unwrap(), ["a", "c"]);
        assert_eq!(selected("*,-b").unwrap(), ["a", "c"]);
        assert_eq!(selected("-b"), Err(RegistryError::NoneSelected("-b".to_owned())));
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        let message = selected("*,-d").unwrap_err().to_string();
        assert_eq!(message, "unknown controller \"d\"; the known ones are a, b, c");
    }

    /// These controllers declare no API and no rule, so the client is never used.
    #[tokio::test(start_paused = true)]
    async fn one_that_fails_or_panics_is_restarted_with_backoff_and_the_others_carry_on() {
        let starts: [Arc<AtomicUsize>; 3] = Default::default();
        let mut registry = Registry::default();
        registry.register(Probe("works", Habit::Works, starts[0].clone())).unwrap();
        registry.register(Probe("fails", Habit::Fails, starts[1].clone())).unwrap();
        registry.register(Probe("panics", Habit::Panics, starts[2].clone())).unwrap();
        let client = kube::Config::new("http://127.0.0.1:1".parse().unwrap()).try_into().unwrap();
        let context = Context::new(client, Settings::default(), Metrics::default());

        let mut run = std::pin::pin!(registry.run(context));
        assert!(tokio::time::timeout(Duration::from_secs(10), &mut run).await.is_err());

        // Restarts come after 0.25, 0.75, 1.75, 3.75, 7.75 and 15.75 seconds, or up to half as soon.
        let starts = starts.map(|count| count.load(Ordering::Relaxed));
        assert!(matches!(starts, [1, 6..=7, 6..=7]), "{starts:?}");
        let states = registry.health().states();
        assert_eq!(states["works"], ControllerState::Running);
        assert_eq!(states["fails"], ControllerState::Failing("out of luck".to_owned()));
        assert!(
            matches!(&states["panics"], ControllerState::Failing(why) if why.contains("out of bounds"))
        );
    }
}
