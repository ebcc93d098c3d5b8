//! Reaching a field of [`Settings`] by its name, as plan files and overrides must.

use super::fields::Settings;

macro_rules! keys {
    ($($field:ident,)*) => {
        /// The name of every setting, in the order of their declaration.
        pub const KEYS: &[&str] = &[$(stringify!($field)),*];

        /// Gives `to` the value that `from` has for `key`.
        pub fn copy_setting(key: &str, from: &Settings, to: &mut Settings) {
            // With no `..`, this stops compiling when a field is missing from the list below.
            let Settings { $($field,)* contiguous: _ } = from;
            $(if key == stringify!($field) {
                to.$field.clone_from($field);
            })*
        }
    };
}

keys! {
    data_path,
    source,
    stage,
    train_data_path,
    data_args_path,
    per_split_data_args_path,
    valid_data_path,
    split,
    split_by,
    dtype,
    manifest,
    valid_manifest,
    skip_missing_manifest_entries,
    min_duration,
    max_duration,
    field,
    cache_dir,
    tokenizer,
    append_eod,
    text_unit,
    max_bad_records,
    chat_template,
    train_on,
    keys,
    as_records,
    allow_mixed_tokenizers,
    vocab_size,
    seq_length,
    global_batch_size,
    seed,
    order,
    packing,
    epochs,
    no_drop_last,
    train_iters,
    train_samples,
    consumed_samples,
    mid_level_dataset_surplus,
    size_exponent,
    max_epochs,
    skip_steps,
    start_step,
    stop_step,
    eval_samples,
    reset_position_ids,
    eod_mask_loss,
    eod_token,
    bos_token,
    group_size,
    too_long,
    exclude,
    mask_repeats,
    balance,
    micro_batch_size,
    max_tokens_per_micro_batch,
    pad_to_multiple_of,
    batch_duration,
    allow_padding,
    tensor_model_parallel_size,
    context_parallel_size,
    pipeline_model_parallel_size,
    threads,
    prefetch,
    output_dtype,
    io,
    map_budget_mib,
    timeout,
    fetch,
    max_requests,
    anonymous,
}

#[cfg(all(test, feature = "cli"))]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn every_setting_is_both_a_flag_and_a_key_unless_it_is_a_table() {
        let command = Settings::augment_args(clap::Command::new(""));
        let flags: Vec<_> = command.get_arguments().map(|flag| flag.get_id().as_str()).collect();
        let mut keys = KEYS.to_vec();
        keys.retain(|key| !["source", "stage"].contains(key));
        assert_eq!(keys, flags);
    }
}
