//! The tokens spell the text, and a choice that would surprise is told.

use super::*;

const LETTERS: &str = "▁\n:abdehilmnortw";
const START: i64 = 1;
const END: i64 = 2;

fn spellings() -> Vec<String> {
    let specials = ["<unk>", "<s>", "</s>"].map(String::from);
    specials.into_iter().chain(LETTERS.chars().map(String::from)).collect()
}

/// A token for each letter, with these `steps` in front of the model.
fn letter_tokenizer(steps: Value) -> Value {
    let vocab: Map<_, _> = spellings().into_iter().zip((0..).map(Value::from)).collect();
    let mut file = steps;
    file["added_tokens"] = json!([added_token(START, "<s>"), added_token(END, "</s>")]);
    file["model"] = json!({"type": "BPE", "vocab": vocab, "merges": [], "unk_token": "<unk>"});
    file
}

/// It puts nothing in front of a text.
fn bare_tokenizer() -> Value {
    letter_tokenizer(json!({"normalizer": spaces_to_marks()}))
}

fn spaces_to_marks() -> Value {
    json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})
}

fn llama_2_tokenizer() -> Value {
    let normalizers = json!([{"type": "Prepend", "prepend": "▁"}, spaces_to_marks()]);
    letter_tokenizer(json!({"normalizer": {"type": "Sequence", "normalizers": normalizers}}))
}

fn metaspace(scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split})
}

fn folder_with(tokenizer: &Value) -> Folder {
    let folder = Folder::new();
    folder.write("words.json", tokenizer.to_string());
    folder
}

fn lines_of(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// What the file of tokens spells, with a `|` where each run of targets begins.
fn spelled(path: &std::path::Path) -> String {
    let spellings = spellings();
    let bytes = std::fs::read(path).unwrap();
    let mask = std::fs::read(path.with_extension("ds.loss")).unwrap_or_default();
    let mut text = String::new();
    for (nth, token) in bytes.chunks(2).enumerate() {
        if nth > 0 && mask.get(nth - 1..=nth) == Some(&[0, 1]) {
            text.push('|');
        }
        text += &spellings[usize::from(token[0])];
    }
    text
}

#[track_caller]
fn assert_spelled(tokenizer: &Value, prompt: &str, response: &str, expected: &str) {
    let folder = folder_with(tokenizer);
    folder.write("a.jsonl", lines_of(&[json!({"prompt": prompt, "response": response})]));
    assert_eq!(spelled(&folder.prepare(&["a.jsonl"]).unwrap().path), expected, "{tokenizer}");
}

#[test]
fn a_response_gains_no_space() {
    let with = |step| letter_tokenizer(json!({"pre_tokenizer": step}));
    let oldest = json!({"type": "Metaspace", "replacement": "▁", "add_prefix_space": true});
    let tokenizers = [
        llama_2_tokenizer(),
        with(metaspace("first", false)),
        with(metaspace("always", true)),
        with(oldest),
    ];
    for tokenizer in &tokenizers {
        assert_spelled(tokenizer, "name a bird:\n", "the owl", "▁name▁a▁bird:\n|the▁owl</s>");
        assert_spelled(tokenizer, "bird:", " the owl", "▁bird:|▁the▁owl</s>");
        assert_spelled(tokenizer, "bird: ", "owl", "▁bird:▁|owl</s>");
        assert_spelled(tokenizer, "bird</s>", "\nowl<s>tit", "▁bird</s>|\nowl<s>tit</s>");
        assert_spelled(tokenizer, "", "the owl", "▁the▁owl</s>");
    }
}

#[test]
fn a_space_that_the_tokenizer_strips_between_prompt_and_response_is_kept() {
    let steps = json!([{"type": "WhitespaceSplit"}, metaspace("always", true)]);
    let t5 = json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}});
    let strip = json!({"type": "Strip", "strip_left": true, "strip_right": true});
    let stripping = json!({"normalizer": strip, "pre_tokenizer": metaspace("always", true)});
    for tokenizer in &[t5, stripping].map(letter_tokenizer) {
        assert_spelled(tokenizer, "bird: ", "the owl", "▁bird:|▁the▁owl</s>");
        assert_spelled(tokenizer, "bird:", " the owl", "▁bird:|▁the▁owl</s>");
        assert_spelled(tokenizer, "bird:", "the owl", "▁bird:|the▁owl</s>");
    }
}

#[test]
fn neither_response_of_a_pair_gains_a_space() {
    let folder = folder_with(&llama_2_tokenizer());
    let pair = json!({"prompt": "bird:", "chosen": "owl", "rejected": "newt"});
    folder.write("a.jsonl", lines_of(&[pair]));
    let path = folder.prepare(&["a.jsonl"]).unwrap().path;
    assert_eq!(spelled(&path), "▁bird:|owl</s>▁bird:|newt</s>");
}

#[test]
fn a_text_unit_keeps_the_inner_line_breaks_however_the_file_was_saved() {
    let folder = folder_with(&bare_tokenizer());
    let clean = "the owl\n  the tit \n\n \nwren\n\n".repeat(2000);
    let paragraphs = "the▁owl\n▁▁the▁tit▁</s>wren</s>".repeat(2000);
    let whole = clean.trim_end().replace(' ', "▁") + "</s>";
    let saved = [
        clean.clone().into_bytes(),
        format!("\u{feff}\n{}", clean.trim_end()).into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        gzip(&clean),
    ];
    for (unit, expected) in [(TextUnit::Paragraph, paragraphs), (TextUnit::File, whole)] {
        let mut settings = folder.tokenizing();
        settings.text_unit = Some(unit);
        for (bytes, ranks) in saved.iter().zip([1, 3].into_iter().cycle()) {
            folder.write("a.txt", bytes);
            let mut reports =
                InProcess::run(ranks, |comm| folder.prepare_with(&settings, &["a.txt"], comm));
            let path = reports.remove(0).unwrap().path;
            assert!(spelled(&path) == expected, "{unit:?} on {ranks} ranks");
            std::fs::remove_file(path.with_extension("idx")).unwrap();
            std::fs::remove_file(path).unwrap();
        }
    }
}

#[test]
fn each_text_unit_has_its_own_copy_in_the_cache_and_the_default_warns_of_verses() {
    let folder = folder_with(&bare_tokenizer());
    folder.write("a.txt", "the owl\nthe tit\n\nwren\n");
    let inspect = |unit: &str| {
        let flags = "inspect --data-path a.txt --tokenizer words.json --cache-dir c --json";
        let finished = folder.alone(&format!("{flags} {unit}")).finish();
        (finished.json(0)["documents"].as_u64().unwrap(), finished.stderr.contains("--text-unit"))
    };
    assert_eq!(inspect(""), (3, true));
    assert_eq!(inspect("--text-unit line"), (3, false));
    assert_eq!(inspect("--text-unit paragraph"), (2, false));
    assert_eq!(inspect("--text-unit file"), (1, false));
    assert_eq!(folder.list("c/text").len(), 3 * 3);
}

/// Prepares `a.jsonl` under `prefix`, and gives the log.
fn log_of(folder: &Folder, prefix: &str, flags: &str) -> String {
    let usual = format!("--input a.jsonl --tokenizer words.json --output-prefix {prefix} --json");
    let finished = folder.on_ranks(2, &format!("prepare {usual} {flags}")).finish();
    finished.json(0);
    finished.stderr
}

#[test]
fn a_template_that_is_not_applied_is_named_and_inspect_shows_what_was() {
    let mut file = bare_tokenizer();
    let special = |text| json!({"SpecialToken": {"id": text, "type_id": 0}});
    let single = json!([special("<s>"), {"Sequence": {"id": "A", "type_id": 0}}, special("</s>")]);
    let ids = |text, id| json!({"id": text, "ids": [id], "tokens": [text]});
    file["post_processor"] = json!({
        "type": "TemplateProcessing",
        "single": single,
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"<s>": ids("<s>", START), "</s>": ids("</s>", END)},
    });
    let folder = folder_with(&file);
    folder.write("a.jsonl", r#"{"text": "owl"}"#);
    let parts = ["with <s>,", "--bos-token 1", "with </s>,", "--append-eod --eod-token 2"];
    assert_mentions(log_of(&folder, "bare", ""), &parts);
    assert_eq!(spelled(&folder.path("bare_text_document.bin")), "owl");
    assert!(!log_of(&folder, "both", "--bos-token 1 --append-eod").contains("template"));

    let inspect = |prefix| folder.alone(&format!("inspect --data-path {prefix}_text_document"));
    let parts = ["the tokenizer words.json", "no first token, no end token"];
    assert_mentions(inspect("bare").finish().stdout, &parts);
    assert_mentions(inspect("both").finish().stdout, &["first token 1, end token 2"]);
    let prepared = &inspect("both").json()["files"][0]["prepared"];
    assert_eq!(prepared["tokenizer"], "words.json");
    assert_eq!([&prepared["bos_token"], &prepared["eod_token"]], [START, END]);
}

#[test]
fn keys_that_suggest_a_prompt_are_named_if_they_are_left_out() {
    let folder = folder_with(&bare_tokenizer());
    let alpaca = json!({"instruction": "a bird", "input": "", "output": "owl", "text": "a owl"});
    folder.write("a.jsonl", lines_of(&[alpaca]));
    assert_mentions(log_of(&folder, "a", ""), &["left out: input, instruction, output"]);
    assert!(!log_of(&folder, "b", "--field text").contains("left out"));
    folder.write("a.jsonl", lines_of(&[json!({"text": "owl", "url": "a"})]));
    assert!(!log_of(&folder, "c", "").contains("left out"));

    // In any file, and not only in the first.
    folder.write("a.jsonl", lines_of(&[json!({"prompt": "a", "response": "b"})]));
    folder.write("b.jsonl", lines_of(&[json!({"prompt": "a", "response": "b", "system": "d"})]));
    assert_mentions(log_of(&folder, "d", "--input a.jsonl b.jsonl"), &["left out", ": system"]);
}

#[test]
fn separators_that_come_twice_are_counted_over_all_ranks() {
    let folder = folder_with(&bare_tokenizer());
    let record = |prompt, response| json!({"prompt": prompt, "response": response});
    let records = [record("a", "owl</s>"), record("<s>a", "owl</s>"), record("a</s>", "")];
    folder.write("a.jsonl", lines_of(&records).repeat(700));
    let log = log_of(&folder, "a", "--append-eod --bos-token 1");
    let parts =
        ["end token, and now have it twice: 1400;", "first token, and now have it twice: 700;"];
    assert_mentions(log, &parts);
    assert!(!log_of(&folder, "b", "").contains("twice"));
}

#[test]
fn bytes_that_the_vocabulary_lacks_are_counted() {
    let folder = folder_with(&json!({
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
        "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []},
    }));
    folder.write("a.jsonl", r#"{"text": "aéab"}"#);
    assert_mentions(log_of(&folder, "a", ""), &["were dropped: 3"]);
}

#[test]
fn an_end_token_that_is_marked_normalized_is_found() {
    let always = letter_tokenizer(json!({"pre_tokenizer": metaspace("always", true)}));
    for mut file in [llama_2_tokenizer(), always] {
        file["added_tokens"][1]["normalized"] = true.into();
        let folder = folder_with(&file);
        folder.write("a.txt", "owl");
        assert_eq!(spelled(&folder.prepare(&["a.txt"]).unwrap().path), "▁owl</s>");

        // Named by the configuration, and not in the model's own vocabulary.
        let id = spellings().len() as i64;
        file["added_tokens"][1]["id"] = id.into();
        file["added_tokens"][1]["content"] = "<end>".into();
        folder.write("model/tokenizer.json", file.to_string());
        folder.write("model/tokenizer_config.json", r#"{"eos_token": "<end>"}"#);
        let flags = "prepare --input a.txt --tokenizer model --append-eod --output-prefix b";
        assert_eq!(folder.alone(flags).json()["eod_token"], id);
    }
}
