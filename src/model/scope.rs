//! What a command or shell is kept to by its surroundings: the hold around it, and an inherited device list.

use super::node::{Node, visible};
use super::record::{Enclosing, Record};
use super::request::Limit;
use super::share::Share;
use super::variables::{self, Variables};

/// The hold that a request was made inside.
pub struct Scope {
    /// That hold and those around it, outermost first, as far as they still live.
    pub lineage: Vec<Enclosing>,
    /// The shares of those that have ended.
    ended: Vec<Share>,
    outer: Record,
}

impl Scope {
    pub fn inside(outer: &Record) -> Scope {
        let innermost = Enclosing { id: outer.id.clone(), share: outer.share };
        let lineage = outer.inside.iter().cloned().chain([innermost]).collect();
        Scope { lineage, ended: Vec::new(), outer: outer.clone() }
    }

    /// Steps out of holds that have ended. The request goes on waiting, further out, for the same part
    /// of the same devices.
    pub fn leave_ended(&mut self, is_live: impl Fn(&str) -> bool) {
        while let Some(innermost) = self.lineage.pop_if(|it| !is_live(&it.id)) {
            self.ended.push(innermost.share);
        }
    }

    /// The part of each device that the holds which still live come to.
    pub fn part(&self) -> f64 {
        self.lineage.iter().map(|it| it.share.as_f64()).product()
    }

    /// What `share` of the original hold comes to, in the hold or on the device that is now divided.
    pub fn scaled(&self, share: Share) -> Share {
        self.ended.iter().fold(share, |part, outer| part.of(*outer))
    }
}

/// `first` keeps only so many of the devices that are left.
pub fn limits(node: &Node, scope: Option<&Scope>, inherited: &Variables, first: Option<usize>) -> Vec<Limit> {
    let is_in_scope = |at: usize| scope.is_none_or(|scope| scope.outer.has(&node.devices[at].uuid));
    let visible = visible::positions(node, |name| variables::get(inherited, name).map(str::to_owned));
    let mut limits = Vec::new();
    if let Some(scope) = scope {
        limits.push(Limit::new(format!("the hold of {} around it", scope.outer.holder), node, is_in_scope));
    }
    let counted =
        first.map(|first| visible.iter().copied().filter(|&at| is_in_scope(at)).take(first).collect());
    limits.push(Limit { name: "the inherited device list (CUDA_VISIBLE_DEVICES)".into(), allows: visible });
    limits.extend(counted.map(|allows| Limit { name: "the given GPU count".into(), allows }));
    limits
}
