//! What on a node a job sets, by which two jobs are rivals or not.

/// Names such as `config/agent/maxpods/`. Two overlap if one begins with the other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subjects(pub Vec<String>);

impl Subjects {
    /// Overlaps any other that is not empty.
    pub fn everything() -> Self {
        Self(vec![String::new()])
    }

    /// Whether two jobs set anything in common.
    pub fn overlaps(&self, other: &Self) -> bool {
        let meet =
            |one: &String| other.0.iter().any(|it| it.starts_with(one) || one.starts_with(it));
        self.0.iter().any(meet)
    }
}
