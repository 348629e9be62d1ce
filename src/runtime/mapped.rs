//! Surviving a mapped file that is shortened, or whose disk fails, while a job reads it.
//!
//! The system reports that with SIGBUS, which would end the process. A job's thread halts instead, as it does when it
//! cannot have memory, and so under the rules of [`super::memory`].

#![allow(unsafe_code)]

use std::sync::OnceLock;

use super::memory::with_job;

static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

pub fn catch_lost_pages() {
    // SAFETY: zeros are a valid `sigaction`, and the handler uses only atomics and calls that are safe in one.
    EARLIER.get_or_init(|| unsafe {
        let [mut ours, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
        ours.sa_sigaction = on_lost_page as extern "C" fn(libc::c_int) as libc::sighandler_t;
        libc::sigaction(libc::SIGBUS, &raw const ours, &raw mut earlier);
        earlier
    });
}

extern "C" fn on_lost_page(signal: libc::c_int) {
    with_job(|job| job.map(|job| job.lose_page()));
    // SAFETY: the fault is not a job's, so it goes to the handler that the system gave us.
    unsafe {
        libc::sigaction(signal, EARLIER.get().map_or(std::ptr::null(), std::ptr::from_ref), std::ptr::null_mut());
        libc::raise(signal);
    }
}
