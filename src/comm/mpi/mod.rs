//! The collectives over MPI. Each is started without blocking and polled, so that every wait has a
//! deadline and ranks that share a core leave it to each other.

mod blocking;
mod roll_call;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::time::Duration;
use std::{fmt, process, thread};

use mpi::collective::SystemOperation;
use mpi::environment::{Threading, Universe};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Equivalence};

use self::blocking::exit_if_late;
use self::roll_call::{RollCall, Silent};
use super::collectives::{Comm, Pending, Reduce};
use super::host::host;
use super::launcher::Launchers;
use crate::base::message::first_few;
use crate::base::progress::Watchdog;
use crate::base::{Error, Result};
use crate::sys::InFlight;

/// A wait yields the core for this long, which covers ranks that are in step, and then sleeps.
const BUSY_WAIT: Duration = Duration::from_micros(200);

/// All the ranks that `mpirun` or `srun` started, or those of a communicator of your own. Use it on
/// the thread that made it.
///
/// End it with [`finish`](Self::finish) or [`fail`](Self::fail). Merely dropping it does not wait
/// for the other ranks, as they may never come, and a panic aborts the job.
pub struct Mpi {
    /// Dropping this may finalize MPI, which blocks until every rank does so.
    session: Option<ManuallyDrop<Session>>,
    timeout: Duration,
    /// Whether the ranks have already chosen who reports the job's end.
    roll_called: Cell<bool>,
    all_reduces_started: Cell<i64>,
    /// By the order in which they were started.
    unfinished: RefCell<BTreeMap<i64, InFlight<i64>>>,
}

struct Session {
    /// A copy, so that our collectives cannot be confused with the program's own.
    comm: SimpleCommunicator,
    roll_call: RollCall,
    /// `None` if the program started MPI, and so is the one to finalize it.
    universe: Option<Universe>,
}

impl Mpi {
    /// Every rank must call this. Starts MPI, and refuses a launcher that does not match it.
    ///
    /// No wait for other ranks outlasts `timeout`. MPI's own start and finish cannot be
    /// interrupted, so a deadline that passes during those ends the process.
    pub fn init(timeout: Duration) -> Result<Self> {
        let launchers = Launchers::of_this_process();
        let rank = launchers.likeliest().and_then(|launcher| launcher.rank).unwrap_or(0);
        // Some libraries abort inside their start-up here, which leaves no later chance to speak.
        if launchers.is_plain_srun() && rank == 0 {
            log::warn!("srun was given no MPI plugin; if MPI fails to start, {}", how_to_launch());
        }
        let session = exit_if_late(timeout, rank, "start", Session::start)?;
        Self::open(session, &launchers, timeout)
    }

    /// Every rank of `communicator` must call this, and no other need. It is for a program that has
    /// started MPI itself, with the same release of the `mpi` crate. See `examples/own_communicator.rs`.
    ///
    /// The loader works on a copy of `communicator`, and numbers the ranks as that does. It calls MPI
    /// on this thread alone but has others, so ask MPI for `Threading::Funneled`. Call
    /// [`finish`](Self::finish) before you finalize MPI. [`fail`](Self::fail) ends the whole world.
    pub fn from_communicator(communicator: &SimpleCommunicator, timeout: Duration) -> Result<Self> {
        let rank = communicator.rank() as usize;
        let session = exit_if_late(timeout, rank, "start", || Session::over(communicator, None));
        Self::open(session, &Launchers::of_this_process(), timeout)
    }

    fn open(session: Session, launchers: &Launchers, timeout: Duration) -> Result<Self> {
        let mpi = Self {
            session: Some(ManuallyDrop::new(session)),
            timeout,
            roll_called: Cell::new(false),
            all_reduces_started: Cell::new(0),
            unfinished: RefCell::default(),
        };
        let world_size = SimpleCommunicator::world().size() as usize;
        if let Err(error) = launchers.check_world(world_size, &how_to_launch()) {
            mpi.finalize();
            return Err(error);
        }
        Ok(mpi)
    }

    /// Every rank must call this. Waits for the others, or else fails the job. It ends MPI if
    /// [`init`](Self::init) started it.
    pub fn finish(self) {
        // Unlike the wait inside MPI's own finish, this one can name who is missing.
        let _ = self.start_all_reduce(vec![0], Reduce::Max);
        for collective in self.unfinished.take().into_values() {
            if let Err(error) = self.wait(collective) {
                self.fail(&error.context("while finishing"));
            }
        }
        self.finalize();
    }

    /// Ends the whole job with the error's exit status. However many ranks call this, one of them
    /// prints its error to stderr.
    pub fn fail(self, error: &Error) -> ! {
        let rank = self.rank();
        let status = error.exit_status().into();
        // Otherwise there may be ranks outside this group, which only an abort will end.
        let can_finalize = self.session().universe.is_some();
        if error.is_on_every_rank() && can_finalize {
            if rank == 0 {
                eprintln!("[rank 0] error: {error}");
            }
            self.finish();
            process::exit(status);
        }
        if !self.roll_called.get() {
            self.session().roll_call.hold();
        }
        eprintln!("[rank {rank}] error: {error} (reported by rank {rank} on {})", host());
        if self.size() == 1 && can_finalize {
            self.finalize();
            process::exit(status);
        }
        self.abort(status)
    }

    fn abort(&self, status: i32) -> ! {
        // A launcher may drop the output that it has not passed on yet.
        thread::sleep(Duration::from_millis(100));
        // On the world itself, since MPICH loses the status on a copy.
        SimpleCommunicator::world().abort(status)
    }

    fn finalize(mut self) {
        let rank = self.rank();
        let session = self.session.take().map(ManuallyDrop::into_inner);
        exit_if_late(self.timeout, rank, "finish", || drop(session));
    }

    fn session(&self) -> &Session {
        self.session.as_ref().expect("present until `self` is consumed")
    }

    fn wait<T: Equivalence + Clone>(&self, mut collective: InFlight<T>) -> Result<Vec<T>> {
        let roll_call = &self.session().roll_call;
        let mut watchdog = Watchdog::new(self.timeout);
        loop {
            if let Some(received) = collective.test() {
                return Ok(received);
            }
            let has_stalled = watchdog.has_stalled(0);
            if watchdog.silence() < BUSY_WAIT {
                thread::yield_now();
            } else if has_stalled || roll_call.is_called() {
                self.roll_called.set(true);
                return Err(self.timed_out(roll_call.hold()));
            } else {
                thread::sleep(watchdog.pause());
            }
        }
    }

    fn timed_out(&self, absent: Option<Vec<Silent>>) -> Error {
        let name = |Silent { rank, host }: &Silent| match host {
            Some(host) => format!("rank {rank} on {host}"),
            None => format!("rank {rank}"),
        };
        let seconds = self.timeout.as_secs_f64();
        Error::job(match absent.as_deref() {
            None => "another rank began to end the job but did not finish".to_owned(),
            Some([]) => format!(
                "timed out after {seconds} s although every rank now answers, so one was late or \
                 they made different collective calls; if they are only slow, raise --timeout"
            ),
            Some(absent) => format!(
                "timed out after {seconds} s: {} did not arrive; check that host and its storage, \
                 or raise --timeout if it is only slow",
                first_few(absent.iter().map(name))
            ),
        })
    }
}

impl Session {
    fn start() -> Result<Self> {
        let (universe, granted) = mpi::initialize_with_threading(Threading::Funneled)
            .ok_or_else(|| Error::job("MPI was already started; call Mpi::init only once, or give your own communicator to \
                 Mpi::from_communicator"))?;
        if granted < Threading::Funneled {
            return Err(Error::job(
                "this MPI library does not allow threads in a rank; use a build that grants \
                 MPI_THREAD_FUNNELED",
            ));
        }
        Ok(Self::over(&universe.world(), Some(universe)))
    }

    fn over(group: &SimpleCommunicator, universe: Option<Universe>) -> Self {
        Self { comm: group.duplicate(), roll_call: RollCall::new(group.duplicate()), universe }
    }
}

fn how_to_launch() -> String {
    let version = mpi::environment::library_version().unwrap_or_default();
    let known = ["Open MPI", "MPICH"].into_iter().find(|name| version.contains(name));
    let library = known.unwrap_or("its MPI library");
    let plugin = if library == "Open MPI" { "pmix" } else { "pmi2" };
    format!(
        "start it with the mpirun of {library}, which this program was built with, or with \
         `srun --mpi={plugin}`"
    )
}

impl Comm for Mpi {
    fn rank(&self) -> usize {
        self.session().comm.rank() as usize
    }

    fn size(&self) -> usize {
        self.session().comm.size() as usize
    }

    fn start_all_reduce(&self, values: Vec<i64>, op: Reduce) -> Pending {
        let op = match op {
            Reduce::Sum => SystemOperation::sum(),
            Reduce::Max => SystemOperation::max(),
        };
        let collective = InFlight::all_reduce(&self.session().comm, values, op);
        let number = self.all_reduces_started.get();
        self.all_reduces_started.set(number + 1);
        self.unfinished.borrow_mut().insert(number, collective);
        Pending(vec![number])
    }

    fn finish_all_reduce(&self, Pending(number): Pending) -> Result<Vec<i64>> {
        let collective = self.unfinished.borrow_mut().remove(&number[0]);
        self.wait(collective.ok_or_else(|| Error::job("that all-reduce began on another Comm"))?)
    }

    fn broadcast(&self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.wait(InFlight::broadcast(&self.session().comm, root as i32, bytes))
    }

    fn all_gather(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.wait(InFlight::all_gather(&self.session().comm, bytes))
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if thread::panicking() && self.session.is_some() {
            self.abort(1);
        }
    }
}
