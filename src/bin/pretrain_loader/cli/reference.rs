//! Makes the manual's page of settings from their declaration, and checks the page that is kept.

use std::{env, fs};

use clap::{Arg, Args};
use pretrain_loader::Settings;

use super::command::{Command, with_every_flag};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/settings.md");
const UPDATE: &str = "UPDATE_MANUAL=1 cargo test --bin pretrain_loader reference";

const INTRODUCTION: &str = "\
# Settings

A setting has one name, in three spellings:

| where | spelling |
|---|---|
| the command line | `--seq-length 4096` |
| a [plan file](plan-files.md), or a Python keyword | `seq_length = 4096` |
| Rust | `settings.seq_length = 4096` |

Flags take Megatron's names where Megatron has the same setting. The [glossary](glossary.md) defines
the words on this page. The tables `source` and `stage` have no flags, and are described under
[Plan files](plan-files.md#sources-and-stages).

Every command accepts every flag, so you can hand a job's flags to `inspect` or `verify` unchanged.
The log notes any flag that the command does not use. If you repeat a flag the last one wins, except
that paths add up.
";

const COMMANDS_OWN: &str = "
## The commands' own

These flags belong to the binary. They are neither Python keywords nor fields of `Settings`.

| flag | commands | meaning |
|---|---|---|
";

/// Where the manual says more about a flag.
const DETAILS: &[(&str, &[&str])] = &[
    ("data.md#naming-shards", &["data_path", "valid_data_path"]),
    ("data.md#megatrons-other-flags", &["train_data_path", "data_args_path"]),
    ("data.md#megatrons-other-flags", &["per_split_data_args_path"]),
    ("data.md#splits", &["split", "split_by"]),
    ("data.md#how-files-are-read", &["io", "map_budget_mib"]),
    ("formats.md#a-wrong---dtype", &["dtype"]),
    ("formats.md#--field", &["field"]),
    ("cache.md", &["cache_dir"]),
    ("records.md", &["manifest", "valid_manifest", "as_records"]),
    ("records.md#leaving-records-out", &["min_duration", "max_duration"]),
    ("records.md#leaving-records-out", &["skip_missing_manifest_entries"]),
    ("prepare.md", &["tokenizer", "append_eod", "input", "output_prefix"]),
    ("prepare.md#plain-text", &["text_unit"]),
    ("prepare.md#bad-records", &["max_bad_records"]),
    ("prepare.md#mixing-prepared-sources", &["allow_mixed_tokenizers"]),
    ("conversations.md", &["chat_template", "train_on", "keys"]),
    ("ordering.md#samples-and-steps", &["epochs", "no_drop_last", "train_iters"]),
    ("ordering.md#validation", &["eval_samples"]),
    ("ordering.md#ranks", &["allow_padding", "tensor_model_parallel_size"]),
    ("peer-orders.md", &["order", "train_samples", "consumed_samples"]),
    ("peer-orders.md", &["mid_level_dataset_surplus"]),
    ("mixtures.md#skipping-steps", &["skip_steps"]),
    ("steering.md#weights-by-size", &["size_exponent"]),
    ("steering.md#caps", &["max_epochs"]),
    ("steering.md#taking-documents-out", &["exclude"]),
    ("steering.md#degenerate-rows", &["mask_repeats"]),
    ("documents.md#packings", &["packing"]),
    ("documents.md#document-aware-rows", &["reset_position_ids", "eod_mask_loss"]),
    ("documents.md#where-documents-begin", &["eod_token", "bos_token"]),
    ("documents.md#groups", &["group_size"]),
    ("documents.md#balance", &["balance"]),
    ("lengths.md#documents-that-are-too-long", &["too_long"]),
    ("lengths.md#a-token-budget", &["max_tokens_per_micro_batch", "pad_to_multiple_of"]),
    ("lengths.md#batches-by-duration", &["batch_duration"]),
    ("ordering.md#the-type-of-a-batch", &["output_dtype"]),
    ("../design.md#threads-and-memory", &["threads", "prefetch"]),
    ("ranks.md#deadlines", &["timeout"]),
    ("object-stores.md#what-it-costs", &["fetch", "max_requests"]),
    ("object-stores.md#credentials", &["anonymous"]),
    ("plan-files.md", &["config"]),
    ("checkpoints.md", &["checkpoint"]),
    ("commands.md#run", &["vocab_size"]),
    ("commands.md#traces", &["trace"]),
    ("commands.md#verify", &["checksums", "write_checksums"]),
    ("planning.md", &["world_size", "step", "document", "tokens", "text"]),
];

fn page() -> String {
    let mut page =
        format!("<!-- Generated. Edit src/settings/fields.rs, and run: {UPDATE} -->\n\n");
    page += INTRODUCTION;

    let settings = Settings::augment_args(clap::Command::new(""));
    let mut headings = Vec::new();
    for heading in settings.get_arguments().map(heading_of) {
        if !headings.contains(&heading) {
            headings.push(heading);
        }
    }
    for heading in headings {
        page += &format!("\n## {heading}\n\n| flag | default | meaning |\n|---|---|---|\n");
        for flag in settings.get_arguments().filter(|flag| heading_of(flag) == heading) {
            page += &row(flag, &default_of(flag));
        }
    }

    page += COMMANDS_OWN;
    for flag in with_every_flag(clap::Command::new("")).get_arguments() {
        if settings.get_arguments().all(|setting| setting.get_id() != flag.get_id()) {
            page += &row(flag, &users_of(flag));
        }
    }
    page
}

fn heading_of(flag: &Arg) -> &str {
    flag.get_help_heading().expect("every setting has a heading")
}

fn row(flag: &Arg, middle: &str) -> String {
    let cells = [spelling_of(flag), middle.to_owned(), meaning_of(flag)];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', r"\|")).join(" | "))
}

fn spelling_of(flag: &Arg) -> String {
    let mut spelling = format!("--{}", flag.get_long().unwrap());
    if flag.get_action().takes_values() {
        spelling += &format!(" {}", flag.get_value_names().unwrap()[0]);
    }
    if flag.get_num_args().is_some_and(|count| count.max_values() > 1) {
        spelling += "…";
    }
    match DETAILS.iter().find(|(_, flags)| flags.contains(&flag.get_id().as_str())) {
        Some((link, _)) => format!("[`{spelling}`]({link})"),
        None => format!("`{spelling}`"),
    }
}

fn default_of(flag: &Arg) -> String {
    match flag.get_default_values() {
        [value] if !value.is_empty() => format!("`{}`", value.display()),
        _ if !flag.get_action().takes_values() => "off".to_owned(),
        _ => String::new(),
    }
}

fn users_of(flag: &Arg) -> String {
    let users = Command::ALL.into_iter().filter(|command| command.uses(flag));
    let names: Vec<_> = users.map(|command| format!("`{}`", command.name())).collect();
    if names.len() == Command::ALL.len() { "all".to_owned() } else { names.join(", ") }
}

fn meaning_of(flag: &Arg) -> String {
    let mut meaning = with_flags_as_code(&flag.get_help().unwrap().to_string());
    if flag.get_action().takes_values() {
        for (place, choice) in flag.get_possible_values().iter().enumerate() {
            let name = choice.get_name();
            meaning += &match choice.get_help() {
                Some(help) => format!("<br>`{name}`: {}", with_flags_as_code(&help.to_string())),
                None if place == 0 => format!(": `{name}`"),
                None => format!(", `{name}`"),
            };
        }
    }
    meaning
}

fn with_flags_as_code(text: &str) -> String {
    let words = text.split(' ').map(|word| {
        let name = word.trim_end_matches([',', ';', ':', '.', ')']);
        if name.starts_with("--") {
            format!("`{name}`{}", &word[name.len()..])
        } else {
            word.into()
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn the_page_of_settings_is_up_to_date() {
    if env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    assert!(fs::read_to_string(PAGE).unwrap() == page(), "{PAGE} is stale; run: {UPDATE}");
}

#[test]
fn details_are_given_only_for_flags_that_exist() {
    let grammar = with_every_flag(clap::Command::new(""));
    for name in DETAILS.iter().flat_map(|(_, flags)| *flags) {
        assert!(grammar.get_arguments().any(|flag| flag.get_id() == name), "{name}");
    }
}
