//! Chat templates: where they come from, what they may do, and the masks that they give.
//! `python/tests/test_chat_templates.py` holds public ones to transformers.

use super::*;

const TWO_ANSWERS: &str = "1 10 . 2 [11 12 .] 1 13 . 2 [14 .]";

fn folder() -> Folder {
    let folder = Folder::with_model();
    let messages = turns(&["w10", "w11 w12", "w13", "w14"]);
    folder.write_records("a.jsonl", &[json!({ "messages": messages })]);
    folder
}

/// [`TEMPLATE`], with `text` for what it writes of a message's content.
fn writing(text: &str) -> String {
    TEMPLATE.replace("{{ message.content }}", text)
}

fn with_tags() -> String {
    let turn = "{{ message.content }}<|endoftext|>";
    let tagged = format!(
        "{{% if message.role == 'assistant' %}}{{%- generation +%}} {turn}{{% endgeneration %}}\
         {{% else %}}{turn}{{% endif %}}"
    );
    TEMPLATE.replace(turn, &tagged)
}

#[test]
fn train_on_chooses_the_turns_with_or_without_tags() {
    let folder = folder();
    for template in [TEMPLATE.to_owned(), with_tags()] {
        folder.write("model/chat_template.jinja", template);
        for (flags, expected) in [
            ("", TWO_ANSWERS),
            ("--append-eod", TWO_ANSWERS),
            ("--bos-token 1", TWO_ANSWERS),
            ("--bos-token 7 --append-eod --eod-token 8", &format!("7 {TWO_ANSWERS} 8")),
            ("--train-on last", "1 10 . 2 11 12 . 1 13 . 2 [14 .]"),
            ("--train-on all", "[1 10 . 2 11 12 . 1 13 . 2 14 .]"),
        ] {
            folder.chat(flags).json();
            assert_eq!(folder.take_masked(), [expected], "{flags}");
        }
    }
}

#[test]
fn odd_conversations_have_exact_masks() {
    let folder = folder();
    let answer = |text| json!({"role": "assistant", "content": text});
    let question = json!({"role": "user", "content": "w10"});
    let unwanted = json!({"role": "assistant", "content": "w11", "weight": 0});
    let cases = [
        // The texts quote the template's own tokens.
        (
            turns(&["w10<|endoftext|> w2 w5", "w11<|endoftext|> w1 w6"]),
            "1 10 . 2 5 . 2 [11 . 1 6 .]",
        ),
        (turns(&["", "", "w10", "w11", "w12"]), "1 . 2 [.] 1 10 . 2 [11 .] 1 12 ."),
        // The tokens do not spell these.
        (turns(&["what", "that w11", "w10", "this"]), "1 0 . 2 [0 11 .] 1 10 . 2 [0 .]"),
        (
            json!([answer("w5"), question, answer("w6"), answer("w7")]),
            "2 [5 .] 1 10 . 2 [6 .] 2 [7 .]",
        ),
        (json!([question, unwanted, question, answer("w12")]), "1 10 . 2 11 . 1 10 . 2 [12 .]"),
    ];
    folder.write_records(
        "a.jsonl",
        &cases.clone().map(|(messages, _)| json!({"messages": messages})),
    );
    folder.chat("").json();
    assert_eq!(folder.take_masked(), cases.map(|(_, expected)| expected));
}

#[test]
fn a_template_may_rewrite_earlier_turns_or_lack_a_generation_prompt() {
    let folder = folder();
    let last_word = writing("{{ message.content if loop.last else message.content.split()[-1] }}");
    let lines: Vec<_> = TEMPLATE.lines().collect();
    for (template, expected) in [
        (last_word, "1 10 . 2 [12 .] 1 13 . 2 [14 .]"),
        (lines[..3].join("\n"), TWO_ANSWERS),
        (lines[..3].join("\n") + "w2 ", &format!("{TWO_ANSWERS} 2")),
        // Marks change what this one writes.
        (
            writing("{{ message.content }}{{ ' w7' * (message.content == 'w13') }}"),
            "1 10 . 2 [11 12 .] 1 13 7 . 2 [14 .]",
        ),
    ] {
        folder.write("t.jinja", &template);
        folder.chat("--chat-template t.jinja").json();
        assert_eq!(folder.take_masked(), [expected], "{template}");
    }
}

#[test]
fn a_mask_that_cannot_be_known_is_not_guessed() {
    let folder = folder();
    folder.write("t.jinja", TEMPLATE.replace("%}w2 {%", "%}w4 {%"));
    let advice = ["{% generation %}", "--train-on all"];
    folder.chat("--chat-template t.jinja").finish().fails(2, &[&["t.jinja"], &advice[..]].concat());

    // It rewrites earlier turns, and marks change what it writes.
    let text =
        "{{ 'w7' if message.content == 'w10' and messages | length > 2 else message.content }}";
    folder.write("t.jinja", writing(text));
    let place = ["a.jsonl: line 1: ", "message 1"];
    folder.chat("--chat-template t.jinja").finish().fails(1, &[place, advice].concat());
    folder.chat("--chat-template t.jinja --train-on all").json();
    assert_eq!(folder.take_masked(), ["[1 7 . 2 11 12 . 1 13 . 2 14 .]"]);
}

#[test]
fn what_a_template_leaves_out_is_told() {
    let folder = folder();
    folder
        .write("t.jinja", TEMPLATE.replace("in messages", "in messages if message.role != 'elf'"));
    let mut messages = turns(&["w10", "w11"]);
    messages[1]["tool_calls"] = json!([{"function": {"name": "w12", "arguments": {}}}]);
    folder.write_records("a.jsonl", &[json!({ "messages": messages })]);
    let log = folder.chat("--chat-template t.jinja").finish().stderr;
    assert_mentions(log, &["calls or results the chat template leaves out: 1"]);
    assert_eq!(folder.take_masked(), ["1 10 . 2 [11 .]"]);

    let tools = json!([{"type": "function", "function": {"name": "w13"}}]);
    let mut older = turns(&["w10", "w11"]);
    older[1]["function_call"] = json!({"name": "w12"});
    let records =
        [json!({"messages": turns(&["w10", "w11"]), "tools": tools}), json!({"messages": older})];
    folder.write_records("a.jsonl", &records);
    assert_mentions(folder.chat("--chat-template t.jinja").finish().stderr, &["leaves out: 2"]);
    folder.take_masked();

    messages[0]["role"] = "elf".into();
    folder.write_records("a.jsonl", &[json!({ "messages": messages })]);
    folder.chat("--chat-template t.jinja").finish().fails(1, &["line 1: ", "the role \"elf\""]);
}

#[test]
fn the_template_is_found_where_transformers_looks() {
    let folder = folder();
    let messages = turns(&["w10", "w11"]);
    let records = [json!({"messages": messages}), json!({"messages": messages, "tools": [{}]})];
    folder.write_records("a.jsonl", &records);
    std::fs::remove_file(folder.path("model/chat_template.jinja")).unwrap();
    folder.chat("").finish().fails(2, &["no default chat template", "--chat-template"]);

    let after = |first: &str| format!("{first} {TEMPLATE}");
    let check = |flags, firsts: [i64; 2]| {
        folder.chat(flags).json();
        assert_eq!(folder.take_masked(), firsts.map(|first| format!("{first} 1 10 . 2 [11 .]")));
    };
    folder.write("model/chat_template.json", json!({"chat_template": after("w20")}).to_string());
    check("", [20, 20]);
    let named = json!([
        {"name": "tool_use", "template": after("w22")},
        {"name": "default", "template": after("{{ bos_token }}")},
    ]);
    let configuration = json!({"chat_template": named, "bos_token": {"content": "w21"}});
    folder.write("model/tokenizer_config.json", configuration.to_string());
    check("", [21, 22]);
    folder.write("model/chat_template.jinja", after("w23"));
    check("", [23, 23]);
    folder.write("model/additional_chat_templates/tool_use.jinja", after("w24"));
    check("", [23, 24]);
    folder.write("t.jinja", format!("\u{feff}{}", after("w25").replace('\n', "\r\n")));
    check("--chat-template t.jinja", [25, 25]);
    folder.write("t.jinja", after("w{{ strftime_now('%y%-m') }}"));
    check("--chat-template t.jinja", [247, 247]);
}

#[test]
fn a_template_reads_no_file_and_does_bounded_work() {
    let folder = folder();
    let doubling = |twice: &str| {
        format!(
            "{{% set n = namespace(x='ab') %}}{{% for _ in range(60) %}}{{% set n.x = {twice} %}}\
             {{% endfor %}}{{{{ n.x | tojson }}}}"
        )
    };
    let over = "over the limit";
    for (template, problem) in [
        ("{% include 'a.jsonl' %}".to_owned(), "unknown statement include"),
        ("\n{% if %}".to_owned(), "(at its line 2)"),
        ("{{ raise_exception('not today') }}".to_owned(), "not today"),
        (
            "{% for _ in range(9999) %}{% for _ in range(9999) %}{% endfor %}{% endfor %}".into(),
            over,
        ),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}".to_owned(), "recursion"),
        ("{{ 'a' * 5000000 }}".to_owned(), over),
        (doubling("n.x ~ n.x"), over),
        (doubling("[n.x, n.x]"), over),
        (" ".repeat(2 << 20), "over 1 MiB"),
    ] {
        folder.write("t.jinja", template);
        folder.chat("--chat-template t.jinja").finish().has_one_error(&["t.jinja", problem]);
    }
}

#[test]
fn any_ranks_and_containers_give_the_same_documents() {
    let folder = Folder::with_model();
    let texts: Vec<_> = documents(1600).iter().map(|tokens| words(tokens)).collect();
    let conversations: Vec<_> = texts
        .chunks(4)
        .map(|texts| turns(&texts.iter().map(|text| &**text).collect::<Vec<_>>()))
        .collect();
    let records: Vec<_> = conversations.iter().map(|turns| json!({ "messages": turns })).collect();
    folder.write_records("a.jsonl", &records);
    let alone = folder.chat("--threads 1").json();
    let expected = folder.take_masked();
    assert_eq!(expected.len(), 400);

    let cells: Vec<_> = conversations.iter().map(Value::to_string).collect();
    let column = ("messages", cells.iter().cloned().map(Some).collect());
    let pretty = serde_json::to_string_pretty(&records).unwrap();
    folder.write("a.json", format!("\u{feff}{}", pretty.replace('\n', "\r\n")));
    folder.write("a.parquet", parquet(&[column], 150, Compression::SNAPPY));
    folder.write("a.arrow", arrow("messages", &cells, 150));
    for input in ["a.jsonl", "a.json", "a.parquet", "a.arrow"] {
        let flags =
            format!("prepare --input {input} --tokenizer model --output-prefix out --threads 2");
        let together = folder.on_ranks(3, &flags).json();
        assert!(folder.take_masked() == expected, "{input}");
        assert_eq!(together["lengths"], alone["lengths"]);
    }
}

#[test]
fn the_copy_in_the_cache_follows_the_template_and_the_turns() {
    let folder = folder();
    let inspect = |flags| {
        let usual = "inspect --data-path a.jsonl --tokenizer model --cache-dir cache";
        folder.alone(&format!("{usual} {flags}")).json()["targets"].clone()
    };
    assert_eq!([inspect(""), inspect("--train-on last"), inspect("--train-on all")], [5, 2, 13]);
    folder.write("model/chat_template.jinja", writing("w7 {{ message.content }}"));
    assert_eq!(inspect(""), 7);
}
