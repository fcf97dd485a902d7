//! What a snapshot lacks, and what the reader can do about it.

use nodeward_core::Kind;

use super::Gap;

#[derive(Default)]
pub(crate) struct Gaps(pub(super) Vec<(Kind, Gap)>);

impl Gaps {
    /// For an API server that does not answer, whatever the watches have noticed so far.
    pub(super) fn in_silence(mut self) -> Self {
        for (_, gap) in self.0.iter_mut().filter(|(_, gap)| *gap == Gap::Loading) {
            *gap = Gap::Failing("it does not answer".to_owned());
        }
        self.0.extend((!self.lacks(Kind::NODE)).then_some((Kind::NODE, Gap::Stale)));
        self
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.0.iter().any(|(_, gap)| *gap == Gap::Stale)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_loading(&self) -> bool {
        self.0.iter().any(|(_, gap)| *gap == Gap::Loading)
    }

    pub(crate) fn lacks(&self, kind: Kind) -> bool {
        self.0.iter().any(|(it, gap)| *it == kind && *gap != Gap::Stale)
    }

    /// One for each sort of gap.
    pub(crate) fn sentences(&self) -> Vec<String> {
        let mut sorts: Vec<(&Gap, Vec<_>)> = Vec::new();
        for (kind, gap) in &self.0 {
            let is_alike =
                |other: &Gap| std::mem::discriminant(other) == std::mem::discriminant(gap);
            match sorts.iter_mut().find(|(other, _)| is_alike(other)) {
                Some((_, kinds)) => kinds.push(kind.plural),
                None => sorts.push((gap, vec![kind.plural])),
            }
        }
        sorts.into_iter().map(|(gap, kinds)| gap.sentence(&kinds.join(", "))).collect()
    }
}

impl Gap {
    /// `kinds` names what is missing.
    pub(crate) fn sentence(&self, kinds: &str) -> String {
        const CHECK: &str = "Check your network and your login with `kubectl get nodes`.";
        match self {
            Self::Loading => format!("Still reading {kinds}."),
            Self::NoCrd => format!(
                "The cluster has no CRD for {kinds}. Install nodeward's chart, or check that \
                 `kubectl config current-context` names the right cluster."
            ),
            Self::Forbidden => format!(
                "You may not list {kinds}, so they are left out. Ask an administrator for \
                 the role nodeward-viewer."
            ),
            Self::Failing(cause) => format!("The API server cannot be asked ({cause}). {CHECK}"),
            Self::Stale => format!(
                "The connection to the API server is lost, so this may be out of date. {CHECK}"
            ),
        }
    }
}
