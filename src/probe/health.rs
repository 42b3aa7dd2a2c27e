//! Whether an NVIDIA card is fit for work. A question that a card or driver lacks finds no fault, but one
//! that it fails to answer does.

use crate::sys::nvml::{FabricInfo, fabric_info};
use nvml_wrapper::Device as Card;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::{
    NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_REMAPPED_FAILURE,
};

#[derive(Debug, thiserror::Error)]
pub enum CardFault {
    #[error("lost: it has fallen off the bus; reboot the node")]
    Lost,
    #[error("the driver cannot use it: {0}")]
    Unusable(NvmlError),
    #[error("the driver asks for a reset (nvidia-smi --gpu-reset)")]
    NeedsReset,
    #[error("the driver asks for a reboot")]
    NeedsReboot,
    #[error("the driver asks for its work to be stopped (nvidia-smi -q shows the recovery action)")]
    NeedsDrain,
    #[error("a memory row could not be remapped; the card needs service")]
    RemapFailed,
    #[error("uncorrected memory errors ({0}) since its last reset")]
    MemoryErrors(u64),
    #[error("its compute mode is Prohibited")]
    Prohibited,
    #[error("MIG is on, and it has no instance that this process may use")]
    NoInstances,
    #[error("its NVSwitch fabric is not up, so CUDA cannot start; start nvidia-fabricmanager")]
    FabricDown,
    #[error("it failed to join its NVSwitch fabric ({0}); see the log of nvidia-fabricmanager")]
    FabricRefused(NvmlError),
}

impl CardFault {
    /// Whether CUDA may leave the card out when it counts.
    pub fn is_offline(&self) -> bool {
        !matches!(self, CardFault::RemapFailed | CardFault::MemoryErrors(_) | CardFault::Prohibited)
    }
}

impl From<NvmlError> for CardFault {
    fn from(error: NvmlError) -> CardFault {
        match error {
            NvmlError::GpuLost => CardFault::Lost,
            NvmlError::ResetRequired => CardFault::NeedsReset,
            error => CardFault::Unusable(error),
        }
    }
}

/// The answer to a question, or `None` if the card, the driver or this user has no such question.
pub fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, CardFault> {
    use NvmlError::*;
    match answer {
        Ok(answer) => Ok(Some(answer)),
        Err(NotSupported | VgpuEccNotSupported | NoPermission | NotFound | NoData | InvalidArg) => Ok(None),
        // The driver is older or newer than the bindings.
        Err(FailedToLoadSymbol(_) | FunctionNotFound | UnexpectedVariant(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn check(card: &Card) -> Result<(), CardFault> {
    // The values of nvmlDeviceGpuRecoveryAction_t.
    match field(card, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)? {
        0 => {}
        1 | 4 => return Err(CardFault::NeedsReset),
        2 => return Err(CardFault::NeedsReboot),
        _ => return Err(CardFault::NeedsDrain),
    }
    if field(card, NVML_FI_DEV_REMAPPED_FAILURE)? != 0 {
        return Err(CardFault::RemapFailed);
    }
    if let Some(count @ 1..) =
        optional(card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile))?
    {
        return Err(CardFault::MemoryErrors(count));
    }
    match optional(card.compute_mode())? {
        Some(ComputeMode::Prohibited) => Err(CardFault::Prohibited),
        _ => Ok(()),
    }
}

/// Only Hopper and later cards report this, and only those on an NVSwitch.
pub fn check_fabric(card: &Card) -> Result<(), CardFault> {
    const NOT_STARTED: u8 = 1;
    const IN_PROGRESS: u8 = 2;
    const COMPLETED: u8 = 3;
    match optional(fabric_info(card))? {
        Some(FabricInfo { state: NOT_STARTED | IN_PROGRESS, .. }) => Err(CardFault::FabricDown),
        Some(FabricInfo { status: Err(NvmlError::NotSupported), .. }) => Ok(()),
        Some(FabricInfo { state: COMPLETED, status: Err(error) }) => Err(CardFault::FabricRefused(error)),
        _ => Ok(()),
    }
}

/// Zero if the driver does not know the field. One at a time, as an unknown one can fail the call.
fn field(card: &Card, id: u32) -> Result<u64, CardFault> {
    let samples = card.field_values_for(&[FieldId(id)]);
    // NVML does not say which error an unknown field gives, so an unspecific one is no fault here.
    let value = match samples.and_then(|mut samples| samples.remove(0)?.value) {
        Err(NvmlError::Unknown) => None,
        value => optional(value)?,
    };
    Ok(match value {
        Some(SampleValue::U32(value)) => value.into(),
        Some(SampleValue::U64(value)) => value,
        Some(SampleValue::I64(value)) => value.unsigned_abs(),
        Some(SampleValue::F64(_)) | None => 0,
    })
}
