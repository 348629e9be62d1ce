//! Threads, cancellation and progress.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::error::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How far the current stage of a computation has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub stage: &'static str,
    pub done: usize,
    pub total: usize,
}

/// The line between a running computation and whoever waits for it.
#[derive(Debug, Default)]
pub struct Monitor {
    cancelled: AtomicBool,
    progress: Mutex<Progress>,
}

impl Monitor {
    /// Fails once the work is cancelled. It costs one load, so inner loops may call it.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Starts a stage of `total` steps.
    pub fn begin(&self, stage: &'static str, total: usize) {
        self.update(|progress| *progress = Progress { stage, done: 0, total });
    }

    /// Counts one finished step, and checks for cancellation.
    pub fn step(&self) -> Result<()> {
        self.update(|progress| progress.done += 1);
        self.check()
    }

    pub fn progress(&self) -> Progress {
        self.update(|progress| *progress)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        change(&mut self.progress.lock().unwrap_or_else(|poisoned| poisoned.into_inner()))
    }
}

/// Runs `work` on a pool of its own while this thread calls `poll`, which may cancel it.
///
/// The pool is new each time because rayon's global pool hangs in a forked child.
pub fn supervise<T: Send>(
    threads: usize,
    work: impl FnOnce(&Monitor) -> Result<T> + Send,
    mut poll: impl FnMut(&Monitor),
) -> Result<T> {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .map_err(|error| Error::Input(format!("could not start {threads} threads ({error}); lower n_jobs")))?;
    let monitor = &Monitor::default();
    let (sender, receiver) = channel();
    pool.in_place_scope(|scope| {
        scope.spawn(move |_| drop(sender.send(work(monitor))));
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => poll(monitor),
                // The worker panicked; the scope resumes that panic.
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_sees_progress_and_cancels() {
        let mut stage = "";
        let endless = |monitor: &Monitor| -> Result<()> {
            monitor.begin("waiting", 1);
            loop {
                monitor.step()?;
            }
        };
        let result = supervise(1, endless, |monitor| {
            stage = monitor.progress().stage;
            if !stage.is_empty() {
                monitor.cancel();
            }
        });
        assert!(matches!(result, Err(Error::Cancelled)));
        assert_eq!(stage, "waiting");
    }
}
