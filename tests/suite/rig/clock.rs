//! A clock that moves only when a test moves it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use auditsink::clock::{Clock, Now, SystemClock};
use jiff::Timestamp;

/// The time of a node, which its agent and its containers share.
pub struct TestClock(Mutex<Now>);

impl TestClock {
    /// A clock that stands at `wall`.
    pub fn at(wall: Timestamp) -> Arc<Self> {
        let now = Now {
            wall,
            ..SystemClock.now()
        };
        Arc::new(Self(Mutex::new(now)))
    }

    /// Lets time pass, on the wall clock and the steady one alike.
    pub fn advance(&self, by: Duration) {
        let mut now = self.0.lock().unwrap();
        now.wall += by;
        now.steady += by;
    }

    /// Sets the wall clock alone, as a wrong clock or its correction does.
    pub fn set(&self, wall: Timestamp) {
        self.0.lock().unwrap().wall = wall;
    }

    /// Lets a moment pass and returns the new time, so that no two frames have the same one.
    pub fn tick(&self) -> Timestamp {
        self.advance(Duration::from_micros(10));
        self.now().wall
    }
}

impl Clock for TestClock {
    fn now(&self) -> Now {
        *self.0.lock().unwrap()
    }
}

/// Waits until a new file would have a later time than the last one.
///
/// The agent tells a copy from an earlier generation by its time of birth, which the kernel takes
/// from a coarse clock.
pub fn wait_for_next_file_time() {
    std::thread::sleep(Duration::from_millis(12));
}
