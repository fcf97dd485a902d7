//! The annotations that any kind of job may have.

/// Names the job's `RolloutPolicy`.
pub const POLICY_ANNOTATION: &str = "nodeward.dev/policy";
/// While `"true"`, no further node starts.
pub const PAUSED_ANNOTATION: &str = "nodeward.dev/paused";
/// While `"true"`, a job runs although it was over a day old when nodeward first saw it.
pub const ALLOW_OLD_ANNOTATION: &str = "nodeward.dev/allow-old";
/// While `"true"`, a job pulls whatever that does to a node's disk.
pub const ALLOW_LOW_DISK_ANNOTATION: &str = "nodeward.dev/allow-low-disk";
/// What a job's images take on a node's disk, such as `1200Mi`, if that is known beforehand.
/// `1200Mi+` says that they take at least so much.
pub const IMAGES_SIZE_ANNOTATION: &str = "nodeward.dev/images-size";
/// Who made the job, for its record. Nobody checks it.
pub const REQUESTED_BY_ANNOTATION: &str = "nodeward.dev/requested-by";
/// The controller's mark on a job that it has accepted.
pub(crate) const ACCEPTED_ANNOTATION: &str = "nodeward.dev/accepted";
