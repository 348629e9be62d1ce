//! Running out of memory without ending the process.
//!
//! Rust aborts when an allocation fails, an allocator may not unwind, and Linux kills a process that outgrows its
//! cgroup. So the allocator counts what is in use, and never reports a failure to a thread of a job. It marks the job
//! as short, which cancels it, and waits for the job's other threads to give memory back. If that is not enough, the
//! thread halts for good, and [`super::supervise`] halts the others and returns an error.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::sleep;
use std::time::Duration;

use memmap2::MmapMut;

use super::Monitor;

/// Smaller blocks are not counted, so that threads do not contend for the counter.
const COUNTED_BYTES: usize = 1 << 14;
/// Address space set aside, once for a job to wind down in and once for its caller to report the error.
const RESERVE_BYTES: usize = 16 << 20;
/// A thread's stack, and as much again to start in.
const THREAD_BYTES: usize = 4 << 20;
/// A job is cancelled when only this part of its allowance is left, while it can still unwind and free the rest.
const MARGIN: usize = 16;
/// Other threads get half a second to notice the cancellation and free what they hold.
const ATTEMPTS: u32 = 50;
const PAUSE: Duration = Duration::from_millis(10);

static IN_USE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static JOB: Cell<*const Job> = const { Cell::new(std::ptr::null()) };
}

/// What the threads of one computation share with the allocator.
pub struct Job {
    pub monitor: Monitor,
    /// The values of `IN_USE` past which the job is cancelled, and past which it is given nothing.
    cancel_at: usize,
    ceiling: usize,
    reserves: Mutex<Vec<MmapMut>>,
    shortages: AtomicUsize,
    halted: AtomicUsize,
}

impl Job {
    /// A job that may take `allowance` more bytes, if there is room to start its threads.
    pub fn new(allowance: usize, threads: usize) -> Option<Self> {
        let reserves = vec![MmapMut::map_anon(RESERVE_BYTES).ok()?, MmapMut::map_anon(RESERVE_BYTES).ok()?];
        MmapMut::map_anon(threads * THREAD_BYTES).ok()?;
        let ceiling = IN_USE.load(Relaxed).saturating_add(allowance);
        Some(Self {
            monitor: Monitor::default(),
            cancel_at: ceiling - allowance / MARGIN,
            ceiling,
            reserves: Mutex::new(reserves),
            shortages: AtomicUsize::new(0),
            halted: AtomicUsize::new(0),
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

    fn run_short(&self) {
        if self.shortages.fetch_add(1, SeqCst) == 0 {
            self.monitor.cancel();
            self.release_reserve();
        }
    }
}

fn counted(size: usize) -> usize {
    if size < COUNTED_BYTES { 0 } else { size }
}

/// The block that `attempt` gets from the system, which adds `growth` to the count.
#[inline]
fn obtain(growth: usize, attempt: impl Fn() -> *mut u8) -> *mut u8 {
    let block = if growth == 0 { attempt() } else { std::ptr::null_mut() };
    if block.is_null() { obtain_within_allowance(growth, &attempt) } else { block }
}

#[inline(never)]
fn obtain_within_allowance(growth: usize, attempt: &dyn Fn() -> *mut u8) -> *mut u8 {
    // SAFETY: the caller of `Job::enter` keeps the job alive.
    let job = unsafe { JOB.get().as_ref() };
    let mut attempts = 0;
    loop {
        let in_use = IN_USE.fetch_add(growth, Relaxed).saturating_add(growth);
        let block = if job.is_none_or(|job| in_use <= job.ceiling) { attempt() } else { std::ptr::null_mut() };
        if block.is_null() {
            IN_USE.fetch_sub(growth, Relaxed);
        }
        let Some(job) = job else { return block };
        if block.is_null() || in_use > job.cancel_at {
            job.run_short();
        }
        if !block.is_null() {
            return block;
        }
        attempts += 1;
        if attempts == ATTEMPTS {
            job.halt();
        }
        sleep(PAUSE);
    }
}

#[inline]
fn release(bytes: usize) {
    if bytes > 0 {
        IN_USE.fetch_sub(bytes, Relaxed);
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every block comes from `System` and returns to it, with the caller's own arguments, and nothing unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        obtain(counted(layout.size()), || unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        obtain(counted(layout.size()), || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (old, new) = (counted(layout.size()), counted(size));
        let moved = obtain(new.saturating_sub(old), || unsafe { System.realloc(block, layout, size) });
        if !moved.is_null() {
            release(old.saturating_sub(new));
        }
        moved
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        release(counted(layout.size()));
        unsafe { System.dealloc(block, layout) }
    }
}
