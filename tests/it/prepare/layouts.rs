//! Each layout of a record, and the Arrow container. `python/tests/test_containers.py` has the
//! files that `datasets` itself writes.

use super::*;

#[track_caller]
fn assert_gives(record: Value, flags: &str, documents: &[&str]) {
    let folder = Folder::with_model();
    folder.write_records("a.jsonl", &[record]);
    folder.chat(flags).json();
    assert_eq!(folder.take_masked(), documents);
}

#[test]
fn every_layout_of_a_conversation_gives_the_same_document() {
    let expected = ["3 9 . 1 10 11 . 2 [12 .]"];
    let system = json!({"role": "system", "content": "w9"});
    let said = |from, value| json!({"from": from, "value": value});
    let parts = json!([{"type": "text", "text": "w10 "}, {"type": "text", "text": "w11"}]);
    let in_parts = json!({"role": "user", "content": parts, "name": null});
    let share_gpt = [said("system", "w9"), said("human", "w10 w11"), said("gpt", "w12")];
    let [question, answer] = [0, 1].map(|nth| turns(&["w10 w11", "w12"])[nth].clone());
    let records = [
        json!({"messages": [system, question, answer], "id": 4}),
        json!({"messages": [in_parts, answer], "system": "w9"}),
        json!({ "conversations": share_gpt }),
        json!({"instruction": "w10", "input": "w11", "output": "w12", "system": "w9"}),
        json!({"prompt": [system, question], "completion": [answer]}),
        json!({"prompt": [system, question], "response": "w12"}),
        json!({"prompt": [system, question], "completion": json!([answer]).to_string()}),
        json!({"instruction": "w10 w11", "output": "w12", "system": "w9", "history": "", "tools": "null"}),
        json!({"messages": [system, {"role": "human", "content": "w10 w11"}, {"role": "gpt", "content": "w12"}]}),
    ];
    for record in records {
        assert_gives(record, "", &expected);
    }
    let renamed = json!({"rules": "w9", "chat": [
        {"by": "user", "say": "w10 w11"}, {"by": "assistant", "say": "w12"}
    ]});
    assert_gives(renamed, "--keys messages=chat,role=by,content=say,system=rules", &expected);
}

#[test]
fn only_what_follows_the_prompt_of_a_pair_is_trained_on() {
    let expected = ["1 10 . 2 11 . 1 12 . 2 [13 .]", "1 10 . 2 11 . 1 12 . 2 [14 15 .]"];
    let prompt = turns(&["w10", "w11", "w12"]);
    let whole = |answer| turns(&["w10", "w11", "w12", answer]);
    let answer = |text| json!({"role": "assistant", "content": text});
    let records = [
        json!({"prompt": prompt, "chosen": [answer("w13")], "rejected": [answer("w14 w15")]}),
        json!({"prompt": prompt, "chosen": "w13", "rejected": "w14 w15"}),
        json!({"conversations": prompt, "chosen": answer("w13"), "rejected": answer("w14 w15")}),
        json!({"chosen": whole("w13"), "rejected": whole("w14 w15")}),
        json!({"prompt": "w10 ", "chosen": whole("w13"), "rejected": whole("w14 w15")}),
        json!({"prompt": "", "chosen": whole("w13"), "rejected": whole("w14 w15")}),
        json!({
            "prompt": "w10", "chosen": whole("w13"), "rejected": whole("w14 w15"), "messages": [],
        }),
    ];
    for record in records {
        assert_gives(record, "", &expected);
    }
}

#[test]
fn what_the_release_took_for_texts_changes_only_when_asked() {
    let pair = json!({"chosen": "w10 w11 w12", "rejected": "w10 w11 w13"});
    assert_gives(pair.clone(), "", &["[10 11 12]", "[10 11 13]"]);
    assert_gives(pair, "--train-on assistant", &["10 11 [12]", "10 11 [13]"]);

    let alpaca = json!({"instruction": "w10", "input": "", "output": "w11", "text": "w5 w10 w11"});
    assert_gives(alpaca.clone(), "--train-on assistant", &["1 10 . 2 [11 .]"]);
    assert_gives(alpaca.clone(), "--keys prompt=instruction,response=output", &["10 [11]"]);
    let folder = Folder::with_model();
    folder.write_records("a.jsonl", &[alpaca]);
    assert_mentions(folder.chat("--append-eod").finish().stderr, &["--train-on assistant"]);
    folder.take_output(&[vec![5, 10, 11]]);
}

#[test]
fn tokens_keep_their_masks_and_lose_their_padding_with_no_tokenizer() {
    let folder = Folder::new();
    let ids = [5, 6, 70_000, 8];
    let records = [
        json!({"input_ids": ids, "labels": [-100, -100, 70_000, 8]}),
        json!({"input_ids": ids, "loss_mask": [0.0, 0.0, 1.0, 1.0]}),
        json!({"input_ids": ids, "completion_mask": [0, 1, 1, 1], "assistant_masks": [1, 0, 1, 1]}),
        json!({
            "input_ids": [0, 5, 6, 70_000, 8, 0], "attention_mask": [0, 1, 1, 1, 1, 0],
            "loss_mask": [false, false, false, true, true, true], "text": "w1",
        }),
    ];
    for record in records {
        folder.write_records("data/a.jsonl", &[record]);
        assert_eq!(folder.alone("prepare --input data --output-prefix out").json()["targets"], 2);
        assert_eq!(folder.take_masked(), ["5 6 [70000 8]"]);
    }
    let show = "show --data-path data --cache-dir cache --packing documents --seq-length 8 \
                --global-batch-size 1 --step 0";
    assert_mentions(folder.alone(show).finish().stdout, &["| 5 6 ⟦70000 8⟧"]);
}

#[test]
fn a_bad_record_of_any_layout_is_named_and_can_be_skipped() {
    let chat = json!({"messages": turns(&["w10", "w11"])});
    let tokens = json!({"input_ids": [5, 6], "labels": [-100, 6]});
    let image = json!([{"role": "user", "content": [{"type": "image"}]}]);
    let cases = [
        (&chat, json!({"messages": "w1"}), "\"messages\" is a string; expected a list"),
        (&chat, json!({"messages": null}), "\"messages\" is null"),
        (&chat, json!({"messages": []}), "it has no messages"),
        (&chat, json!({"messages": turns(&["w1"])}), "no turn of the \"assistant\""),
        (&chat, json!({"messages": [7]}), "message 0 of \"messages\", from 0, is a number"),
        (&chat, json!({"messages": [{"content": "w1"}]}), "has no \"role\""),
        (&chat, json!({"messages": [{"role": "user"}]}), "has no \"content\""),
        (&chat, json!({"messages": [{"from": "elf", "value": ""}]}), "is from \"elf\""),
        (&chat, json!({"messages": [{"role": "User", "content": ""}]}), "expected \"user\""),
        (&chat, json!({"messages": image}), "a part that is not text"),
        (&tokens, json!({"input_ids": [5, 6], "labels": [6, 7]}), "must not be shifted"),
        (&tokens, json!({"input_ids": [5, 6], "labels": [5]}), "has 1 entries; expected 2"),
        (&tokens, json!({"input_ids": [-5], "labels": [-100]}), "has -5 at 0"),
        (&tokens, json!({"input_ids": [5]}), "expected \"labels\""),
        (&tokens, json!({"input_ids": [5], "labels": [5], "loss_mask": [0]}), "first record lacks"),
    ];
    for (good, bad, problem) in cases {
        let folder = Folder::with_model();
        folder.write_records("a.jsonl", &[good.clone(), bad, good.clone()]);
        folder.chat("").finish().fails(1, &["a.jsonl: line 2: ", problem]);
        let report = folder.chat("--max-bad-records 1").json();
        assert_eq!([&report["documents"], &report["skipped_records"]], [2, 1]);
    }
}

#[test]
fn a_pair_never_loses_its_prompt_or_gets_it_twice() {
    let answer = json!([{"role": "assistant", "content": "w12"}]);
    let whole = turns(&["w10", "w12"]);
    for (record, problem) in [
        (json!({"question": "w10", "chosen": answer, "rejected": answer}), "--keys prompt=NAME"),
        (json!({"prompt": "w11", "chosen": whole, "rejected": whole}), "but not with the prompt"),
    ] {
        let folder = Folder::with_model();
        folder.write_records("a.jsonl", &[record]);
        folder.chat("").finish().fails(1, &["a.jsonl: line 1: ", problem]);
    }
}

#[test]
fn each_trainers_switch_leaves_an_answer_out() {
    for (key, off) in [("train", json!(false)), ("loss_mask", json!(0)), ("masked", json!(true))] {
        let mut messages = turns(&["w10", "w11", "w12", "w13"]);
        messages[1][key] = off;
        assert_gives(json!({ "messages": messages }), "", &["1 10 . 2 11 . 1 12 . 2 [13 .]"]);
    }
}

#[test]
fn a_mask_or_an_answer_that_is_left_out_is_warned_of_with_the_way_to_use_it() {
    let messages = turns(&["w10", "w11", "w12"]);
    let tokenized = json!({"text": "w5 w6", "input_ids": [7, 8], "completion_mask": [0, 1]});
    let answered = json!({"messages": messages, "response": "w13"});
    assert_gives(tokenized.clone(), "--keys input_ids=input_ids", &["7 [8]"]);
    assert_gives(answered.clone(), "--keys prompt=messages", &["1 10 . 2 11 . 1 12 . 2 [13 .]"]);
    for (record, warning) in [
        (tokenized, "--keys input_ids=input_ids. Masks that are left out: completion_mask"),
        (answered, "--keys prompt=messages,response=KEY: response"),
        (json!({"messages": messages, "loss_mask": [0, 0, 1]}), "masks that are left out"),
        (json!({"input_ids": [7, 8], "assistant_masks": [0, 0]}), "it trains nothing"),
    ] {
        let folder = Folder::with_model();
        folder.write_records("a.jsonl", &[record]);
        assert_mentions(folder.chat("").finish().stderr, &[warning]);
    }
}

#[test]
fn a_slip_in_keys_is_named() {
    let folder = Folder::with_model();
    folder.write_records("a.jsonl", &[json!({"text": "w1", "question": "w2"})]);
    folder.chat("--keys promt=question").finish().fails(2, &["\"promt\"", "prompt, "]);
    assert_mentions(
        folder.chat("--keys prompt=query").finish().stderr,
        &["not used: prompt=query"],
    );
}

#[test]
fn a_saved_dataset_is_read_in_the_order_of_its_list() {
    let folder = Folder::with_tokenizer();
    let documents = documents(900);
    let texts: Vec<_> = documents.iter().map(|tokens| words(tokens)).collect();
    folder.write("saved/train/b.arrow", arrow("text", &texts[..700], 300));
    folder.write("saved/train/a.arrow", arrow("text", &texts[700..], 7));
    folder.write("saved/train/cache-1.arrow", arrow("text", &texts[..1], 1));
    let state = json!({"_data_files": [{"filename": "b.arrow"}, {"filename": "a.arrow"}]});
    folder.write("saved/train/state.json", state.to_string());
    folder.write("saved/dataset_dict.json", r#"{"splits": ["train", "test"]}"#);

    folder.prepare_on(3, 2, &["saved/train"]).unwrap();
    folder.take_output(&documents);
    let error = folder.prepare(&["saved"]).unwrap_err();
    assert_mentions(error, &["DatasetDict", "saved/train, ", "saved/test"]);
}

#[test]
fn an_arrow_file_that_is_cut_anywhere_is_refused_and_no_damage_is_a_bug() {
    let folder = Folder::with_tokenizer();
    let whole = arrow("text", &["w1 w2".into(), "w3".into(), "w4".into()], 2);
    let prepare_as = |name: String, bytes: &[u8]| {
        folder.write("a.arrow", bytes);
        let inputs = folder.names(&["a.arrow"]);
        prepare(&folder.tokenizing(), &inputs, &folder.path(&name), &Solo, |_, _, _| ())
    };
    for at in (0..whole.len()).step_by(8) {
        let error = prepare_as(format!("cut{at}"), &whole[..at]).unwrap_err();
        assert_mentions(error, &["a.arrow: ", "expected a whole Arrow stream"]);
    }
    for at in (0..whole.len()).step_by(5) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x7f;
        if let Err(error) = prepare_as(format!("damaged{at}"), &damaged) {
            assert_mentions(error, &["a.arrow: "]);
        }
    }
}
