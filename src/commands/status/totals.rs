//! What each user holds, uses and waits for.

use super::{DeviceStatus, WaiterStatus};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Default, Serialize)]
pub struct UserStatus {
    pub user: String,
    pub uid: u32,
    /// Shares count as fractions of a GPU.
    pub gpus: f64,
    /// The part of `gpus` that is known to compute nothing.
    pub idle_gpus: f64,
    /// By the user's holds and strays.
    pub memory_used_mib: Option<u64>,
    pub waiting: usize,
}

impl UserStatus {
    fn add_memory(&mut self, mib: Option<u64>) {
        self.memory_used_mib = self.memory_used_mib.into_iter().chain(mib).reduce(u64::saturating_add);
    }
}

/// Those who hold most come first.
pub fn of_users(devices: &[DeviceStatus], waiting: &[WaiterStatus]) -> Vec<UserStatus> {
    fn of<'a>(users: &'a mut BTreeMap<u32, UserStatus>, uid: u32, user: &str) -> &'a mut UserStatus {
        users.entry(uid).or_insert_with(|| UserStatus { uid, user: user.to_owned(), ..UserStatus::default() })
    }
    let mut users = BTreeMap::new();
    for device in devices {
        // A hold inside another is counted with that one, for as long as that one is there.
        let is_listed = |id: &String| device.holds.iter().any(|hold| hold.id == *id);
        for hold in device.holds.iter().filter(|hold| !hold.enclosing.iter().any(is_listed)) {
            let total = of(&mut users, hold.uid, &hold.user);
            total.gpus += hold.fraction;
            total.idle_gpus += if hold.activity.is_idle() { hold.fraction } else { 0.0 };
            total.add_memory(hold.activity.memory_used_mib);
        }
        for stray in &device.strays {
            if let (Some(uid), Some(user)) = (stray.uid, &stray.user) {
                of(&mut users, uid, user).add_memory(stray.memory_used_mib);
            }
        }
    }
    for waiter in waiting {
        of(&mut users, waiter.uid, &waiter.user).waiting += 1;
    }
    let mut users: Vec<_> = users.into_values().collect();
    users.sort_by(|a, b| b.gpus.total_cmp(&a.gpus).then(b.waiting.cmp(&a.waiting)));
    users
}
