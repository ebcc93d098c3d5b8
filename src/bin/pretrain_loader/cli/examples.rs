//! The examples that end each command's help.

use super::command::Command;

const OVERVIEW: &str = r"
  Try it on a generated corpus:
    mpirun -n 8 pretrain_loader

  Tokenize text, once:
    pretrain_loader prepare --input web.jsonl --output-prefix web \
        --tokenizer openai-community/gpt2 --append-eod

  Load it, validate on 1% of it, and resume after any interruption:
    mpirun -n 8 pretrain_loader --data-path web_text_document --split 99,1 --checkpoint run1

  Ask what a step of that run holds:
    pretrain_loader show --data-path web_text_document --split 99,1 --step 3

The flags above are those of `run`. The other commands are bench, plan, show, find, inspect,
verify and prepare. `pretrain_loader COMMAND --help` gives a command's own flags and examples.";

const RUN: &str = r"
  Load Megatron files, validate on 1% of them, and resume after any interruption:
    mpirun -n 8 pretrain_loader run --data-path 'web/part_{000..127}' --split 99,1 \
        --global-batch-size 512 --micro-batch-size 4 --checkpoint run1 --save-interval 1000

  Load raw tokens:
    pretrain_loader run --data-path train.bin --valid-data-path val.bin --dtype uint16

  Read straight from S3, with the credentials that `aws` would use:
    mpirun -n 8 pretrain_loader run --data-path s3://corpora/web

  Mix two sources, and keep the documents of a row apart:
    mpirun -n 8 pretrain_loader run --data-path 0.7 web 0.3 code --train-iters 50000 \
        --reset-position-ids --eod-mask-loss";

const BENCH: &str = r"
  Measure how fast 8 ranks can load:
    mpirun -n 8 pretrain_loader bench --data-path web --micro-batch-size 8 --seconds 10

  See how long a trainer that takes 500 ms a step would wait for data:
    mpirun -n 8 pretrain_loader bench --config plan.toml --step-time-ms 500";

const PLAN: &str = r"
  See what a mixture takes from each source, and check that it fits 64 ranks:
    pretrain_loader plan --data-path 0.7 web 0.3 code --train-iters 50000 --world-size 64

  Check that an edited plan can resume a run, and draw its mixture:
    pretrain_loader plan --config plan.toml --checkpoint run1 --svg mixture.svg";

const SHOW: &str = r"
  Read the text of a step:
    pretrain_loader show --data-path web --step 41200 --tokenizer openai-community/gpt2

  List the files, documents and ranks of three steps:
    pretrain_loader show --config plan.toml --step 41200-41202 --world-size 8";

const FIND: &str = r"
  List the steps that hold a document:
    pretrain_loader find --config plan.toml --source web --document 123456

  List the documents that hold a word, as lines for --exclude:
    pretrain_loader find --config plan.toml --tokenizer openai-community/gpt2 --text Lorem";

const INSPECT: &str = r"
  See the format, token type, tokens and documents of a folder:
    pretrain_loader inspect --data-path web

  See what a split leaves for validation:
    pretrain_loader inspect --data-path 'web/part_{000..127}' --split 99,1 --json";

const VERIFY: &str = r"
  Check every token against the vocabulary, and record checksums:
    mpirun -n 8 pretrain_loader verify --data-path web --vocab-size 50257 --write-checksums web.sums

  Check a copy against them:
    mpirun -n 8 pretrain_loader verify --data-path /scratch/web --checksums web.sums";

const PREPARE: &str = r"
  Tokenize text into web_text_document.bin and .idx:
    mpirun -n 8 pretrain_loader prepare --input 'web/*.jsonl.zst' --output-prefix web \
        --tokenizer openai-community/gpt2 --append-eod

  Tokenize conversations, so that only the assistant's turns are trained on:
    pretrain_loader prepare --input chat.jsonl --output-prefix sft \
        --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct";

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 failed, 2 bad settings, 75 stopped by a signal with the state saved.";

/// For the help of the program as a whole.
pub fn overview() -> String {
    format!("Examples:{OVERVIEW}\n\n{EXIT_STATUS}")
}

pub fn of(command: Command) -> String {
    let examples = match command {
        Command::Run => return format!("Examples:{RUN}\n\n{EXIT_STATUS}"),
        Command::Bench => BENCH,
        Command::Plan => PLAN,
        Command::Show => SHOW,
        Command::Find => FIND,
        Command::Inspect => INSPECT,
        Command::Verify => VERIFY,
        Command::Prepare => PREPARE,
    };
    format!("Examples:{examples}")
}
