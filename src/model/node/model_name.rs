//! Matches the model names that people type to those that drivers report.

use super::{Device, Node};

impl Node {
    /// Whether its GPUs are of more than one model.
    pub fn is_mixed(&self) -> bool {
        let mut models = self.devices.iter().filter(|it| !it.is_unidentified()).map(|it| &it.model);
        models.next().is_some_and(|first| models.any(|model| model != first))
    }
}

impl Device {
    /// Whether it failed before it told its model and size.
    pub fn is_unidentified(&self) -> bool {
        self.fault.is_some() && self.memory_mib.is_none()
    }

    /// Whether each word of `wanted` is in the model's name, in any case and order. `|` means or.
    pub fn matches_model(&self, wanted: &str) -> bool {
        wanted.split('|').any(|one| self.has_words_of(one))
    }

    fn has_words_of(&self, wanted: &str) -> bool {
        let model = self.model.to_ascii_lowercase();
        let model: Vec<_> = words(&model).collect();
        let wanted = wanted.to_ascii_lowercase();
        // Old drivers leave the maker out, and new ones the Tesla brand.
        let (brands, specific): (Vec<_>, Vec<_>) =
            words(&wanted).partition(|word| matches!(*word, "nvidia" | "tesla" | "geforce" | "amd"));
        let needed = if specific.is_empty() { brands } else { specific };
        !needed.is_empty()
            && needed.iter().all(|word| (0..model.len()).any(|start| spells(word, &model[start..])))
    }
}

/// A dot stays inside its word, for MIG profiles such as `1g.10gb`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric() && letter != '.').filter(|word| !word.is_empty())
}

/// Whether `wanted` is the first few of `words` run together, as `rtx3090` is.
fn spells(wanted: &str, words: &[&str]) -> bool {
    let Some((first, others)) = words.split_first() else { return false };
    match wanted.strip_prefix(first) {
        Some(rest) => rest.is_empty() || spells(rest, others),
        // A form factor or size may be given without its generation or unit: `sxm`, `80g`.
        None => match first.strip_prefix(wanted) {
            Some("b") => wanted.ends_with('g'),
            Some(_) => wanted == "sxm",
            None => false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_what_people_mean() {
        let cases: [(&str, &[&str], &[&str]); 8] = [
            (
                "NVIDIA A100-SXM4-80GB",
                &["a100", "A100-SXM4", "a100_80gb", "a100-80g", "a100-sxm"],
                &["a10", "100"],
            ),
            ("Tesla V100-SXM2-32GB", &["v100", "nvidia_v100", "tesla"], &["v100-16gb", "", "-", "geforce"]),
            ("NVIDIA GeForce RTX 3090", &["rtx_3090", "rtx3090", "3090"], &["rtx3090ti", "309"]),
            ("NVIDIA GeForce RTX 2080 Ti", &["2080ti", "rtx2080ti"], &["rtx3080"]),
            ("Tesla T4", &["tesla_t4", "t4", "teslat4"], &["t40"]),
            ("NVIDIA L40", &["l40"], &["l4", "l40s"]),
            ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", &["1g.10gb", "h100_1g.10gb"], &["2g.10gb", "1g.1", "10gb"]),
            ("AMD Instinct MI300X", &["mi300x", "amd"], &["mi30", "nvidia"]),
        ];
        for (model, matching, others) in cases {
            let device = Device { model: model.into(), ..Device::default() };
            for wanted in matching.iter().chain(others) {
                assert_eq!(device.matches_model(wanted), matching.contains(wanted), "{wanted:?} and {model}");
            }
        }
    }
}
