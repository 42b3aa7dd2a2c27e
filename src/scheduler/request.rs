//! From a booking to a request for this node's devices. Where the scheduler picks them,
//! see `slurm::picks` and `grid_engine::rsmap`.

use super::error::JobError;
use crate::model::booking::Booking;
use crate::model::node::Node;
use crate::model::placement::Sharing;
use crate::model::request::Request;
use crate::model::share::Share;

/// Three slots of 0.333333 are one GPU.
const ROUNDING: f64 = 1e-5;

pub fn request_for(booking: &Booking, node: &Node) -> Result<Request, JobError> {
    let amount = booking.amount;
    if amount > 0.0 && amount < 1.0 - ROUNDING {
        let share = Share::from_decimal(amount).map_err(|_| JobError::Amount(amount))?;
        Ok(Request { share, sharing: Sharing::Pack, ..Request::whole(1) })
    } else if amount >= 0.0 && (amount - amount.round()).abs() <= ROUNDING {
        // A type that names no model is the site's own label. Where all GPUs are alike, any will do.
        let are_alike = node.devices.windows(2).all(|pair| pair[0].model == pair[1].model);
        let typed = if are_alike { Vec::new() } else { booking.typed.clone() };
        Ok(Request { typed, ..Request::whole(amount.round() as usize) })
    } else {
        Err(JobError::Amount(amount))
    }
}
