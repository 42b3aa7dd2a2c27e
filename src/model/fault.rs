//! Whose fault it is that a job gets no grant. That alone decides what its scheduler is told.
//!
//! What is none of a job's business is no fault: a job without GPUs runs whatever the state of the driver,
//! and on a node without GPUs every job runs whatever the state of the settings.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The request can never be met. The job stops once, with the reason.
    Job,
    /// Nobody's: GPUs are still held, or the controller is silent. The job is queued again.
    Passing,
    /// The job goes back to the queue unharmed, and the node stops being offered for what it lacks.
    /// No user may be able to bring this about.
    Node(Lack),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    /// The settings or the installation are wrong.
    SetUp,
    /// The driver fails, or devices are broken or drained.
    WorkingGpus,
    /// The scheduler believes that the node has GPUs which it has not.
    Count,
}
