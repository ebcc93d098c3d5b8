//! What the commands share: opening a session or a preview.

use pretrain_loader::comm::{self, Comm, SharedSetting};
use pretrain_loader::session::{Options, Session};
use pretrain_loader::{Checkpoints, Preview, Result, Seed, Settings, StallWatch, State};

use crate::cli::{Command, Invocation};
use crate::errors::bad_settings;
use crate::inspect::{Contents, describe_split};
use crate::logging;

/// Every rank must call this. With no data given, it points `settings` at a generated corpus.
pub fn open_session(settings: &mut Settings, comm: &dyn Comm) -> Result<Session> {
    let data = if settings.has_data() { "some" } else { "not set" };
    comm::agree(comm, &[SharedSetting::new("--data-path", data)])?;
    comm::settle(comm, generate_if_no_data(settings))?;

    let session = Session::new(settings, &Options::default(), comm)?;
    let loader = session.loader();
    if comm.rank() == 0 {
        let data = loader.data();
        if !data.shards.is_empty() {
            log::info!("data: {}", Contents::of(&data.shards));
        }
        if settings.split.is_some() || settings.has_validation() {
            log::info!("{}", describe_split(&data, settings.row_kind()));
        }
    }
    if loader.threads() == 0 {
        end_process_on_stall(loader.stall_watch());
    }
    Ok(session)
}

/// With no threads the main one does the reading, and so cannot notice that it is stuck.
fn end_process_on_stall(watch: StallWatch) {
    std::thread::spawn(|| {
        if let Some(error) = watch.wait() {
            // Only the main thread may call MPI. The launcher ends the other ranks.
            logging::fatal(error.context(format!("on {}", comm::host())));
            std::process::exit(1);
        }
    });
}

/// A preview, from `open`, of the run that these flags would launch or resume; and the state that
/// it would resume.
pub fn open_preview(
    call: &mut Invocation,
    open: impl FnOnce(&Settings) -> Result<Preview>,
) -> Result<(Preview, Option<State>)> {
    generate_if_no_data(&mut call.settings)?;
    let mut preview = open(&call.settings)?;
    if let Some(folder) = &call.options.checkpoint
        && let Some(state) = Checkpoints::peek(folder)?
    {
        preview.resume(&state).map_err(|error| error.context(folder.display()))?;
        log::info!(
            "taking the seed and the skips from {}, saved at step {}",
            folder.display(),
            state.step()
        );
        return Ok((preview, Some(state)));
    }
    if call.settings.seed == Seed::Random && call.command != Command::Plan {
        return Err(bad_settings(
            "--seed is random, so the order is not known; give the seed that the run logged, \
             or its --checkpoint",
        ));
    }
    Ok((preview, None))
}

fn generate_if_no_data(settings: &mut Settings) -> Result<()> {
    if settings.has_data() {
        return Ok(());
    }
    log::info!(
        "no --data-path: using a generated corpus, with validation data and padding allowed"
    );
    settings.use_generated_corpus()
}
