use crate::{Context, Kind, Rule};

/// Why a controller stopped. Its text is shown to the operator.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A control loop that a [`Registry`](crate::Registry) runs.
#[async_trait::async_trait]
pub trait Controller: Send + Sync + 'static {
    /// Its name in `--controllers`, logs and metrics.
    fn name(&self) -> &'static str;

    /// The CRDs it works on.
    fn apis(&self) -> Apis {
        Apis::default()
    }

    /// The permissions it needs beyond [`base_rules`](crate::base_rules).
    fn rules(&self) -> Vec<Rule> {
        Vec::new()
    }

    /// Works until dropped. It is dropped when leadership ends, and dropped and called again when
    /// one of its CRDs comes or goes, so whatever it spawns must end with it.
    async fn run(&self, context: Context) -> Result<(), BoxError>;

    /// Takes the place of [`run`](Self::run) while a CRD that it needs is missing, for work that
    /// must end even so. It is dropped when one of its CRDs comes or goes.
    async fn run_without_apis(&self, _context: Context) -> Result<(), BoxError> {
        std::future::pending().await
    }

    /// The first step of an uninstall, while another process still runs the controller: starts no
    /// more work, and waits for the work that should not be cut short.
    async fn wind_down(&self, _context: &Context) -> Result<(), BoxError> {
        Ok(())
    }

    /// The last step of an uninstall, when no process runs the controller: removes what its
    /// unfinished work has left in the cluster.
    async fn uninstall(&self, _context: &Context) -> Result<(), BoxError> {
        Ok(())
    }
}

/// The CRDs of a controller. [`Context::served`] says which are installed.
#[derive(Clone, Debug, Default)]
pub struct Apis {
    pub(crate) any_of: Vec<Kind>,
    pub(crate) all_of: Vec<Kind>,
    pub(crate) optional: Vec<Kind>,
}

impl Apis {
    /// The controller runs while at least one of these is installed.
    pub fn any_of(kinds: impl IntoIterator<Item = Kind>) -> Self {
        Self { any_of: kinds.into_iter().collect(), ..Self::default() }
    }

    /// This one is enough too.
    #[must_use]
    pub fn or(mut self, kind: Kind) -> Self {
        self.any_of.push(kind);
        self
    }

    /// The controller also needs each of these.
    #[must_use]
    pub fn and_all_of(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.all_of.extend(kinds);
        self
    }

    /// The controller also uses these, where they are installed.
    #[must_use]
    pub fn and_optionally(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.optional.extend(kinds);
        self
    }

    pub(crate) fn kinds(&self) -> Vec<Kind> {
        [self.any_of.as_slice(), &self.all_of, &self.optional].concat()
    }

    /// The kinds that the controller has to wait for.
    pub(crate) fn missing(&self, is_served: impl Fn(&Kind) -> bool) -> Vec<Kind> {
        let has_any = self.any_of.iter().any(&is_served);
        let kinds = self.any_of.iter().filter(|_| !has_any).chain(&self.all_of);
        kinds.filter(|kind| !is_served(kind)).copied().collect()
    }
}
