//! Running out of memory without ending the process.
//!
//! Rust aborts when an allocation fails, an allocator may not unwind, and Linux kills a process that outgrows its
//! cgroup. So the allocator counts what is in use, and never reports a failure to a thread of a job. It marks the job
//! as short, which cancels it, and waits for the job's other threads to give memory back. If that is not enough, the
//! thread halts for good, and [`super::supervise`] halts the others and returns an error.
//!
//! Two rules follow for a job's code. It does not allocate while it holds a lock that others wait for, since they would
//! wait for ever. And it returns its results, rather than changing its caller's collections, since a halted thread runs
//! no destructors and could leave them half changed.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};
use std::thread::sleep;
use std::time::Duration;

use memmap2::MmapMut;

use super::Monitor;

/// A thread adds smaller blocks to the count only when they come to this, so that threads do not contend for it.
const BATCH_BYTES: isize = 1 << 17;
/// Address space set aside, once for a job to wind down in and once for its caller to report the error.
const RESERVE_BYTES: usize = 16 << 20;
/// A thread's stack, and as much again to start in.
const THREAD_BYTES: usize = 4 << 20;
/// A job is cancelled when only this part of its allowance is left, while it can still unwind and free the rest.
const MARGIN: isize = 16;
/// Other threads get half a second to notice the cancellation and free what they hold.
const ATTEMPTS: u32 = 50;
const PAUSE: Duration = Duration::from_millis(10);

/// Only its changes mean anything, as a thread that ends takes its last batch with it.
static IN_USE: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static JOB: Cell<*const Job> = const { Cell::new(std::ptr::null()) };
    static BATCH: Cell<isize> = const { Cell::new(0) };
}

/// What the threads of one computation share with the allocator.
pub struct Job {
    pub monitor: Monitor,
    /// The values of `IN_USE` past which the job is cancelled, and past which it is given nothing.
    cancel_at: isize,
    ceiling: isize,
    reserves: Mutex<Vec<MmapMut>>,
    shortages: AtomicUsize,
    halted: AtomicUsize,
    pub lost_page: AtomicBool,
}

impl Job {
    /// A job that may take `allowance` more bytes, if there is room to start its threads.
    pub fn new(allowance: usize, threads: usize) -> Option<Self> {
        let reserves = vec![MmapMut::map_anon(RESERVE_BYTES).ok()?, MmapMut::map_anon(RESERVE_BYTES).ok()?];
        MmapMut::map_anon(threads * THREAD_BYTES).ok()?;
        let allowance = isize::try_from(allowance).unwrap_or(isize::MAX);
        let ceiling = IN_USE.load(Relaxed).saturating_add(allowance);
        Some(Self {
            monitor: Monitor::default(),
            cancel_at: ceiling - allowance / MARGIN,
            ceiling,
            reserves: Mutex::new(reserves),
            shortages: AtomicUsize::new(0),
            halted: AtomicUsize::new(0),
            lost_page: AtomicBool::new(false),
        })
    }

    /// Charges this thread's allocations to `job`, or to none.
    ///
    /// # Safety
    /// The job must live until this thread calls the function again.
    pub unsafe fn enter(job: Option<&Self>) {
        JOB.set(job.map_or(std::ptr::null(), std::ptr::from_ref));
    }

    pub fn ran_short(&self) -> bool {
        self.shortages.load(SeqCst) > 0
    }

    pub fn halted_threads(&self) -> usize {
        self.halted.load(SeqCst)
    }

    pub fn release_reserve(&self) {
        if let Ok(mut reserves) = self.reserves.lock() {
            reserves.pop();
        }
    }

    /// Stops this thread for the rest of the process's life.
    pub fn halt(&self) -> ! {
        self.halted.fetch_add(1, SeqCst);
        loop {
            sleep(Duration::from_secs(86_400));
        }
    }

    /// Halts a thread that cannot read a mapped file, and cancels the others.
    #[cfg(unix)]
    pub fn lose_page(&self) {
        self.lost_page.store(true, SeqCst);
        self.monitor.cancel();
        self.halt()
    }

    fn run_short(&self) {
        if self.shortages.fetch_add(1, SeqCst) == 0 {
            self.monitor.cancel();
            self.release_reserve();
        }
    }
}

pub fn with_job<T>(read: impl FnOnce(Option<&Job>) -> T) -> T {
    // SAFETY: the caller of `Job::enter` keeps the job alive.
    read(unsafe { JOB.get().as_ref() })
}

/// Counts a change that has been made.
#[inline]
fn count(change: isize) {
    let batch = BATCH.get().wrapping_add(change);
    let is_full = !(-BATCH_BYTES..BATCH_BYTES).contains(&batch);
    BATCH.set(if is_full { 0 } else { batch });
    if is_full {
        let in_use = IN_USE.fetch_add(batch, Relaxed).saturating_add(batch);
        with_job(|job| job.filter(|job| batch > 0 && in_use > job.cancel_at).map(Job::run_short));
    }
}

/// The block that `attempt` gets from the system. A small one may cancel the job, but only the system refuses it.
#[inline]
fn obtain(growth: isize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
    let block = if growth < BATCH_BYTES { attempt() } else { std::ptr::null_mut() };
    if block.is_null() {
        return with_job(|job| obtain_within_allowance(job, growth, &attempt));
    }
    count(growth);
    block
}

#[inline(never)]
fn obtain_within_allowance(job: Option<&Job>, growth: isize, attempt: &dyn Fn() -> *mut u8) -> *mut u8 {
    let (cancel_at, ceiling) = job.map_or((isize::MAX, isize::MAX), |job| (job.cancel_at, job.ceiling));
    // A block that is refused never enters the count, where it would cancel other jobs.
    let grown = |in_use: isize| in_use.checked_add(growth).filter(|&sum| sum <= ceiling);
    for _ in 0..ATTEMPTS {
        let (mut block, mut is_short) = (std::ptr::null_mut(), true);
        if let Ok(before) = IN_USE.fetch_update(Relaxed, Relaxed, grown) {
            block = attempt();
            is_short = block.is_null() || before + growth > cancel_at;
            if block.is_null() {
                IN_USE.fetch_sub(growth, Relaxed);
            }
        }
        let Some(job) = job else { return block };
        if is_short {
            job.run_short();
        }
        if !block.is_null() {
            return block;
        }
        sleep(PAUSE);
    }
    job.map_or(std::ptr::null_mut(), |job| job.halt())
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every block comes from `System` and returns to it, with the caller's own arguments, and nothing unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        obtain(layout.size().cast_signed(), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        obtain(layout.size().cast_signed(), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        obtain(size.cast_signed() - layout.size().cast_signed(), || unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { System.dealloc(block, layout) }
    }
}
