//! `find`: which steps hold a document.

use pretrain_loader::{FoundDocument, Preview, Result};
use serde::Serialize;

use crate::cli::Invocation;
use crate::errors::bad_settings;
use crate::launch::open_preview;
use crate::output::{self, count};

pub const PASSES_BY_DEFAULT: u64 = 10_000;

#[derive(Serialize)]
struct Answer {
    source: String,
    document: u64,
    steps: Vec<u64>,
    #[serde(flatten)]
    found: FoundDocument,
}

pub fn find(mut call: Invocation) -> Result<()> {
    let Some(document) = call.options.document else {
        return Err(bad_settings("there is nothing to find; give --document, --tokens or --text"));
    };
    let (mut preview, _) = open_preview(&mut call, Preview::with_documents)?;
    let options = call.options;
    let most_passes = options.max_passes.unwrap_or(PASSES_BY_DEFAULT);
    let found = preview.find(options.source.as_deref(), document, most_passes)?;
    let source = options.source.or(preview.sources().next().map(String::from)).unwrap_or_default();
    let steps = steps_that_train_on(&found);

    let mut lines = vec![format!(
        "document {document} of source {source} is document {} of {}, tokens {:?}",
        found.document_in_file,
        output::name_of(&found.file),
        found.tokens
    )];
    lines.push(match &found.rows[..] {
        [] if !found.is_training_data => {
            "no step holds it: --split leaves it out of training".to_owned()
        }
        [] if found.tokens.is_empty() => "no step holds it: it is empty".to_owned(),
        [] => "no step holds it: it is left over, or the run ends before its turn".to_owned(),
        rows => {
            let cells = rows.iter().map(|row| {
                let note = match row {
                    _ if row.skipped => "skipped",
                    _ if row.excluded => "excluded",
                    _ if row.dropped => "dropped",
                    _ => "",
                };
                [row.step.to_string(), row.row.to_string(), row.pass.to_string(), note.to_owned()]
            });
            let table = output::short_table([">step", ">row", ">pass", ""], cells);
            format!("{table}\nit is trained on in {}", count(steps.len(), "step"))
        }
    });
    if !found.is_complete {
        lines.push(format!(
            "that is in the first {most_passes} passes; raise --max-passes for the rest"
        ));
    }
    output::result(&lines.join("\n"), &Answer { source, document, steps, found }, options.json)
}

/// Each once, in order.
pub fn steps_that_train_on(found: &FoundDocument) -> Vec<u64> {
    let rows = found.rows.iter().filter(|row| !(row.skipped || row.excluded || row.dropped));
    let mut steps: Vec<_> = rows.map(|row| row.step).collect();
    steps.dedup();
    steps
}
