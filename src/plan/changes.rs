//! What a plan does from a saved step on that the run was not doing as it stopped.

use super::resume::describe_shares;
use super::state::State;
use super::steps::Plan;

impl State {
    /// `whole` is the state at the end of `plan`, which has accepted this one.
    pub(crate) fn changes_to_come(&self, whole: &Self, plan: &Plan) -> Vec<(u64, String)> {
        let mut changes = Vec::new();
        for step in whole.stages.iter().map(|stage| stage.from_step) {
            if step < self.step.max(1) {
                continue;
            }
            let mut note = |change: String| changes.push((step, change));
            let (size, last_size) = (whole.size_at(step), whole.size_at(step - 1));
            if size != last_size {
                note(format!("a step has {size} samples, not {last_size}"));
            }
            let (length, last_length) = (plan.seq_length_at(step), plan.seq_length_at(step - 1));
            if length != last_length {
                let restart = ", and every source starts a new pass";
                let restart = if plan.starts_new_pass_at(step) { restart } else { "" };
                note(format!("a row has {length} tokens, not {last_length}{restart}"));
            }
            if whole.weights_at(step) != whole.weights_at(step - 1) {
                note(describe_shares(whole.weights_at(step - 1), whole.weights_at(step)));
            }
        }
        for (name, retirement) in &whole.retired {
            if retirement.step >= self.step {
                changes
                    .push((retirement.first_step_without(), format!("source {name} has retired")));
            }
        }
        self.note_changes_of_masks(whole, &mut changes);
        let skips = |state: &Self| state.skip_steps.count_in(self.step..plan.steps);
        if skips(whole) > skips(self) {
            changes.push((self.step, format!("the skipped steps are {}", whole.skip_steps)));
        }
        changes.sort_by_key(|(step, _)| *step);
        changes
    }

    fn note_changes_of_masks(&self, whole: &Self, changes: &mut Vec<(u64, String)>) {
        let excluded =
            |state: &Self| state.masking.exclusions.last().map_or(0, |list| list.documents);
        if excluded(whole) != excluded(self) {
            let change =
                format!("the excluded documents are {}, not {}", excluded(whole), excluded(self));
            changes.push((self.step, change));
        }
        let masks_repeats = |state: &Self| state.masking.repeats_from_step.is_some();
        if masks_repeats(whole) != masks_repeats(self) {
            let way = if masks_repeats(whole) { "now" } else { "no longer" };
            changes.push((self.step, format!("repeats are {way} masked")));
        }
    }
}
