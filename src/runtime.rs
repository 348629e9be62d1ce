//! Threads, memory, cancellation and progress.

#[cfg(unix)]
mod mapped;
mod memory;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use self::memory::Job;
use crate::error::{Error, Result, require};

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
/// The work fails if it needs over `memory` bytes, or more than the system gives. The pool is new each time because
/// rayon's global pool hangs in a forked child.
#[allow(unsafe_code)]
pub fn supervise<T: Send>(
    threads: usize,
    memory: usize,
    work: impl FnOnce(&Monitor) -> Result<T> + Send,
    mut poll: impl FnMut(&Monitor),
) -> Result<T> {
    #[cfg(unix)]
    mapped::catch_lost_pages();
    let job = Arc::new(Job::new(memory, threads).ok_or_else(|| out_of_memory(memory, ""))?);
    let pool = start_pool(threads, &job)?;
    let (sender, receiver) = sync_channel(1);
    let shared = Arc::clone(&job);
    let task: Box<dyn FnOnce() + Send + '_> =
        Box::new(move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(&shared.monitor))))));
    // SAFETY: the task's borrows outlast their use, as this function is left only when the work has ended or all of
    // its threads have halted for good. A rayon scope would promise the same, but would wait for the halted threads.
    pool.spawn(unsafe { std::mem::transmute::<Box<dyn FnOnce() + Send + '_>, Box<dyn FnOnce() + Send>>(task) });
    let mut polled = Ok(());
    loop {
        if let Ok(outcome) = receiver.recv_timeout(POLL_INTERVAL) {
            polled.unwrap_or_else(|panic| resume_unwind(panic));
            if job.ran_short() {
                return Err(out_of_memory(memory, ""));
            }
            return outcome.unwrap_or_else(|panic| resume_unwind(panic));
        }
        if job.halted_threads() > 0 {
            halt_pool(&pool, &job);
            let fault = "a file was shortened, or its disk failed, while it was being read";
            require(!job.lost_page.load(Ordering::SeqCst), fault)?;
            return Err(out_of_memory(memory, ". What it had taken is freed only when this process ends"));
        }
        if polled.is_ok() && !job.ran_short() {
            polled = catch_unwind(AssertUnwindSafe(|| poll(&job.monitor))).inspect_err(|_| job.monitor.cancel());
        }
    }
}

#[allow(unsafe_code)]
fn start_pool(threads: usize, job: &Arc<Job>) -> Result<ThreadPool> {
    let job = Arc::clone(job);
    // SAFETY: the pool keeps its handlers, and so the job, until its last thread has ended.
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .start_handler(move |_| unsafe { Job::enter(Some(&job)) })
        .exit_handler(|_| unsafe { Job::enter(None) })
        .build()
        .map_err(|error| Error::Input(format!("could not start {threads} threads ({error}); use fewer")))
}

/// Halts each thread as soon as it is idle or waits for another, and returns when none can run again.
fn halt_pool(pool: &ThreadPool, job: &Arc<Job>) {
    job.release_reserve();
    let shared = Arc::clone(job);
    pool.spawn_broadcast(move |_| shared.halt());
    while job.halted_threads() < pool.current_num_threads() {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn out_of_memory(memory: usize, aftermath: &str) -> Error {
    Error::Input(format!(
        "this job needs more memory than the {:.2} GB that were free; use fewer rows, columns or threads{aftermath}",
        memory as f64 / 1e9
    ))
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use rayon::prelude::*;

    use super::*;

    fn message<T: Send>(memory: usize, work: impl FnOnce(&Monitor) -> Result<T> + Send) -> String {
        supervise(3, memory, work, |_| ()).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_job_that_outgrows_its_allowance_unwinds() {
        for size in [1 << 20, 8000] {
            let said = message(1 << 30, |monitor| {
                let mut blocks = Vec::new();
                (0..(1 << 31) / size).try_for_each(|_| {
                    blocks.push(black_box(Vec::<u8>::with_capacity(size)));
                    monitor.check()
                })
            });
            assert!(said.ends_with("columns or threads"), "{said}");
        }
    }

    #[test]
    fn a_block_that_is_refused_halts_every_thread_and_the_next_job_runs() {
        for (memory, size) in [(1 << 30, 1 << 32), (usize::MAX, 1 << 60)] {
            let said = message(memory, |monitor| {
                (0..64).into_par_iter().try_for_each(|task| {
                    black_box(Vec::<u8>::with_capacity(if task == 40 { size } else { 8 }));
                    monitor.check()
                })
            });
            assert!(said.ends_with("when this process ends"), "{said}");
        }
        assert_eq!(message(usize::MAX, |_| Ok(vec![1u8; 1 << 20])), "");
    }

    #[test]
    #[cfg(unix)]
    #[allow(unsafe_code)]
    fn a_mapped_file_that_is_shortened_is_an_error() {
        let path = std::env::temp_dir().join(format!("hetreg-shortened-{}", std::process::id()));
        let file = std::fs::File::create_new(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        file.set_len(1 << 20).unwrap();
        let map = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        file.set_len(1 << 16).unwrap();
        assert!(message(usize::MAX, |_| Ok(map.par_iter().copied().max())).contains("shortened"));
    }

    #[test]
    #[should_panic(expected = "in the work")]
    fn a_panic_reaches_the_caller() {
        message(usize::MAX, |_| -> Result<()> { panic!("in the work") });
    }

    #[test]
    fn polling_sees_progress_and_cancels() {
        let mut stage = "";
        let endless = |monitor: &Monitor| -> Result<()> {
            monitor.begin("waiting", 1);
            loop {
                monitor.step()?;
            }
        };
        let result = supervise(1, usize::MAX, endless, |monitor| {
            stage = monitor.progress().stage;
            if !stage.is_empty() {
                monitor.cancel();
            }
        });
        assert!(matches!(result, Err(Error::Cancelled)));
        assert_eq!(stage, "waiting");
    }
}
