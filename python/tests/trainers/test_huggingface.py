"""What is particular to Hugging Face's Trainer."""

import json
import os

import pytest
import torch
import transformers
from forked import Failed, on_ranks
from reference import RAMP, SIZES, STEPS, assert_same, plain_loop, plain_validation, tiny
from torch.nn.functional import cross_entropy
from torch.utils.data import IterableDataset
from with_huggingface import arguments, data_of, watch

from pretrain_loader import SettingsError
from pretrain_loader.huggingface import Trainer, TrainerMixin
from pretrain_loader.torch import Loader

BUDGET = {"micro_batch_size": None, "max_tokens_per_micro_batch": 40}
BART = dict(decoder_layers=2, decoder_attention_heads=2, decoder_ffn_dim=64, dropout=0.0)
KEY_VALUE_HEADS = dict(num_key_value_heads=2)
EXPERTS = dict(num_local_experts=4, **KEY_VALUE_HEADS)


@pytest.fixture
def plan(data):
    return {**data, **SIZES, "train_iters": STEPS}


def trainer_for(plan, folder, model=None, kind=Trainer, keywords=None, **more):
    args = arguments(plan, folder, **more)
    return kind(model=model or tiny(), args=args, data=data_of(plan), **keywords or {})


class OnlyLogits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = tiny()

    def forward(self, input_ids):
        return self.model(input_ids).logits


def users_loss(outputs, labels, num_items_in_batch):
    logits = outputs.logits[:, :-1].mT
    return cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch


def train_one_way(way, plan, folder):
    model = {"bart": lambda: tiny("bart", **BART), "only logits": OnlyLogits}.get(way, tiny)()
    keywords = {"compute_loss_func": users_loss} if way == "loss function" else {}
    smoothing = 0.1 if way == "smoothing" else 0.0
    return watch(
        trainer_for(plan, folder, model, Trainer, keywords, label_smoothing_factor=smoothing)
    )


@pytest.mark.parametrize("way", ["smoothing", "loss function", "bart", "only logits"])
def test_no_row_loses_its_last_target(way, plan, tmp_path):
    found = on_ranks(2, train_one_way, way, plan, tmp_path)[0]
    model = tiny("bart", **BART) if way == "bart" else None
    assert_same(found, plain_loop(plan, model, 0.1 if way == "smoothing" else 0.0))


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("qwen3", KEY_VALUE_HEADS),
        ("gemma3_text", KEY_VALUE_HEADS),
        ("gpt_neox", {}),
        ("olmo2", {}),
        ("mixtral", EXPERTS),
        ("mixtral", {**EXPERTS, "dtype": torch.bfloat16}),
    ],
)
def test_a_sound_model_keeps_its_own_loss(kind, more, plan, tmp_path):
    trainer = trainer_for(plan | BUDGET | {"train_iters": 1}, tmp_path, tiny(kind, **more))
    trainer.train()
    assert trainer.compute_loss_func is None


@pytest.mark.parametrize(
    ("kind", "more"),
    [
        ("bloom", {}),
        ("mpt", {}),
        ("mamba", {}),
        ("lfm2", dict(full_attn_idxs=[1], **KEY_VALUE_HEADS)),
        ("bloom", {"dtype": torch.bfloat16}),
    ],
)
def test_a_model_that_mixes_documents_is_refused_only_where_rows_hold_several(
    kind, more, plan, tmp_path
):
    plan["train_iters"] = 1
    for packed in BUDGET, {"packing": "best-fit"}:
        for work in Trainer.train, Trainer.evaluate:
            with pytest.raises(SettingsError, match='ForCausalLM .* give the loader packing="doc'):
                work(trainer_for(plan | packed, tmp_path, tiny(kind, **more)))
    assert trainer_for(plan, tmp_path, tiny(kind, **more)).train().global_step == 1


@pytest.mark.parametrize(
    ("in_data", "in_arguments", "names"),
    [
        ({"micro_batch_size": 3}, {}, "micro_batch_size is 3.*per_device_train_batch_size is 2"),
        ({"global_batch_size": 24}, {}, "global_batch_size is 24.*accumulation_steps.* is 12"),
        ({"train_iters": 5}, {}, "train_iters is 5.*max_steps is 10"),
        ({"epochs": 1}, {}, "epochs is 1.*max_steps is 10"),
        ({"epochs": 1}, {"max_steps": -1}, "epochs is 1.*num_train_epochs is 3"),
        ({"train_iters": 5}, {"max_steps": -1, "num_train_epochs": 1}, "iters is 5.*epochs is 1"),
        ({"no_drop_last": False}, {"max_steps": -1}, "no_drop_last.*dataloader_drop_last"),
        ({"seed": 7}, {}, "seed is 7.*data_seed is 42"),
        ({"seed": 7}, {"data_seed": None, "seed": 8}, "seed is 7.*seed .* is 8"),
        ({"stop_step": 5}, {}, "stop_step is 5.*max_steps"),
        ({}, {"ignore_data_skip": True}, "ignore_data_skip is True, but the loader"),
        ({}, {"auto_find_batch_size": True}, "auto_find_batch_size.*global_batch_size"),
        ({}, {"train_sampling_strategy": "sequential"}, "train_sampling_strategy.*order"),
    ],
)
def test_a_conflict_names_both_settings(in_data, in_arguments, names, plan, tmp_path):
    args = arguments(plan, tmp_path, **in_arguments)
    with pytest.raises(SettingsError, match=names):
        Trainer(model=tiny(), args=args, data=data_of(plan) | in_data)

    file = tmp_path / "plan.toml"
    file.write_text("threads = 1\n" + "".join(f"{k} = {json.dumps(v)}" for k, v in in_data.items()))
    with pytest.raises(SettingsError, match=names):
        Trainer(model=tiny(), args=args, data={**data_of(plan), "config": file})


def test_settings_that_agree_may_be_in_both_places(plan, tmp_path):
    args = arguments(plan, tmp_path)
    assert Trainer(tiny(), args, data=plan).loader.total_steps == STEPS
    assert args.gradient_accumulation_steps == 6

    bare = transformers.TrainingArguments(tmp_path, use_cpu=True)
    loader = Trainer(tiny(), bare, data=plan | BUDGET | {"global_batch_size": 7}).loader
    assert (loader.total_steps, len(loader.batch_at(0).samples)) == (STEPS, 7)


def test_what_is_missing_or_given_twice_is_named_at_the_start(plan, tmp_path):
    with pytest.raises(SettingsError, match="eval_strategy is set.*split"):
        trainer_for(plan | {"valid_data_path": None}, tmp_path, eval_strategy="steps")
    with pytest.raises(SettingsError, match="both data and train_dataset"):
        trainer_for(plan, tmp_path, keywords={"train_dataset": [{}]})


def test_epochs_are_the_trainers_own(plan, tmp_path):
    plan |= {"train_iters": None, "epochs": 2.5}
    saving = dict(eval_strategy="epoch", save_strategy="epoch", load_best_model_at_end=True)
    trainer = trainer_for(plan, tmp_path, **saving)
    trainer.train()
    history = trainer.state.log_history
    assert [entry["step"] for entry in history if "eval_loss" in entry] == [9, 18, 23]
    assert [entry["epoch"] for entry in history if "eval_loss" in entry][:2] == [1, 2]
    assert trainer.loader.stats().samples.popitem()[1] == 200 + 5 * 12


def test_a_second_train_starts_again_under_the_arguments_as_they_are_then(plan, tmp_path):
    trainer = trainer_for(plan, tmp_path)
    peeked = next(iter(trainer.get_train_dataloader()))
    assert torch.equal(peeked["shift_labels"], next(iter(Loader(**plan))).labels)
    assert_same(watch(trainer), plain_loop(plan))
    trainer.args.max_steps = 2
    assert watch(trainer)["position"] == 2


def test_the_place_survives_restored_callbacks_and_a_second_resume(plan, tmp_path):
    saving = dict(save_strategy="steps", save_steps=3, restore_callback_states_from_checkpoint=True)
    trainer_for(plan, tmp_path / "0", **saving).train()
    for launch, step in (1, 3), (2, 6):
        trainer = trainer_for(plan, tmp_path / str(launch), **saving)
        found = watch(trainer, resume=str(tmp_path / f"{launch - 1}/checkpoint-{step}"))
        assert_same(found, plain_loop(plan), "weights")
    assert watch(trainer_for(plan, tmp_path / "2", **saving), resume=True)["steps_read"] == 0


def test_another_loaders_checkpoint_needs_the_users_word(plan, tmp_path):
    rows = [{"input_ids": [1, 2], "labels": [1, 2]}] * 100
    saving = dict(save_strategy="steps", save_steps=4)
    args = arguments(plan, tmp_path, max_steps=4, **saving)
    transformers.Trainer(tiny(), args, train_dataset=rows).train()
    with pytest.raises(SettingsError, match='"start_step": 4'):
        trainer_for(plan, tmp_path).train(True)
    found = watch(trainer_for(plan | {"start_step": 4}, tmp_path, **saving), resume=True)
    assert (found["steps_read"], found["position"]) == (6, 10)


def test_metrics_and_other_datasets_are_evaluated_as_usual(plan, tmp_path):
    def metrics(prediction):
        assert prediction.predictions.shape[:2] == prediction.label_ids.shape
        return {"rows": int((prediction.label_ids != -100).any(1).sum())}

    trainer = trainer_for(plan, tmp_path, keywords={"compute_metrics": metrics})
    first, again = trainer.evaluate(), trainer.evaluate(metric_key_prefix="test")
    assert first["eval_loss"] == again["test_loss"] == pytest.approx(plain_validation(plan)[0])
    assert 0 < first["eval_rows"] <= 7
    other = trainer.evaluate([{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 2)
    assert other["eval_rows"] == 2


def test_real_tokens_are_counted_through_a_ramp(plan, tmp_path):
    plan["stage"] = RAMP
    trainer = trainer_for(plan, tmp_path, include_num_input_tokens_seen="non_padding")
    trainer.train()
    assert trainer.state.num_input_tokens_seen == sum(sum(each.lengths) for each in Loader(**plan))


def train_with_trl(plan, folder, **more):
    import trl
    from chat_support import tokenizer_for

    class SFTTrainer(TrainerMixin, trl.SFTTrainer):
        pass

    tokenizer = tokenizer_for("", folder / os.environ["RANK"])
    args = arguments(plan, folder, trl.SFTConfig, bf16=False, eval_strategy="steps", **more)
    trainer = SFTTrainer(tiny(), args, processing_class=tokenizer, data=data_of(plan))
    # TRL has named the tokenizer's own, which this vocabulary lacks.
    trainer.model.config.pad_token_id = None
    return watch(trainer)


@pytest.mark.parametrize("more", [{}, BUDGET])
def test_trl_takes_the_mixin(plan, more, tmp_path):
    assert_same(on_ranks(2, train_with_trl, plan | more, tmp_path)[0], plain_loop(plan | more))


def test_trls_own_packing_is_refused(plan, tmp_path):
    with pytest.raises(Failed, match="packing is True, but the loader's packing"):
        on_ranks(1, train_with_trl, plan, tmp_path, packing=True)


class Wrapped(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        for batch in self.loader:
            yield from ({"input_ids": row, "labels": row} for row in batch.tokens)


def train_on_a_wrapped_loader(plan, folder, dispatch):
    args = arguments(plan, folder, accelerator_config={"dispatch_batches": dispatch})
    transformers.Trainer(tiny(), args, train_dataset=Wrapped(Loader(**plan))).train()


@pytest.mark.parametrize("dispatch", [True, False])
def test_the_obvious_glue_is_refused(plan, dispatch, tmp_path):
    with pytest.raises(Failed, match="a second time; use pretrain_loader.huggingface.Trainer"):
        on_ranks(2, train_on_a_wrapped_loader, plan, tmp_path, dispatch)


class OwnLoss(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        logits = model(input_ids=inputs["input_ids"]).logits
        summed = cross_entropy(logits.mT, inputs["shift_labels"], reduction="sum")
        return summed * self.loader.world_size / num_items_in_batch


def train_with_own_loss(plan, folder):
    return watch(trainer_for(plan, folder, kind=OwnLoss))


def test_the_manuals_own_loss_is_the_true_mean(plan, tmp_path):
    assert_same(on_ranks(2, train_with_own_loss, plan, tmp_path)[0], plain_loop(plan))


def test_a_callback_that_saves_at_the_end_of_a_step_stores_that_steps_place(plan, tmp_path):
    class Saving(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **parts):
            if state.global_step == 3:
                trainer._save_checkpoint(trainer.model, None)

    trainer = trainer_for(plan, tmp_path, keywords={"callbacks": [Saving()]})
    trainer.train()
    resumed = watch(trainer_for(plan, tmp_path), resume=str(tmp_path / "checkpoint-3"))
    assert_same(resumed, plain_loop(plan), "weights")


def test_an_interval_in_epochs_is_warned_of_in_a_run_of_steps(plan, tmp_path):
    with pytest.warns(UserWarning, match='logging_strategy is "epoch"'):
        trainer_for(plan, tmp_path, logging_strategy="epoch").train()


def test_a_warm_up_of_the_length_trains_as_the_plain_loop_does(plan, tmp_path):
    length = plan["seq_length"]
    stages = [{"from_step": 0, "seq_length": length // 2}, {"from_step": 4, "seq_length": length}]
    plan |= {"stage": stages}
    assert_same(watch(trainer_for(plan, tmp_path)), plain_loop(plan))
