//! Choosing among the launchers that the environment names.

use std::fmt;

use super::convention::{Convention, INNERMOST_FIRST, RANKS_WITH_NO_SIZE, SRUN, TORCHRUN};
use super::environment::Environment;
use super::slurm::{Task, forget_leftovers};
use crate::base::{Error, Result};

/// What one launcher's variables say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub convention: Convention,
    pub size: usize,
    pub rank: Option<usize>,
}

/// All that the environment says of this process's place.
pub struct Launchers {
    /// The innermost launcher that has surely started it.
    certain: Option<Claim>,
    /// `RANK` and `WORLD_SIZE` without torchrun. A spawner may have set them, or anyone else.
    by_hand: Option<Claim>,
    /// Variables that give a rank but come with no size.
    bare_ranks: Vec<(&'static str, usize)>,
    /// Why a step's variables were set aside.
    pub leftover: Option<&'static str>,
    /// Whether MPI has PMIx or PMI, through which it finds the other ranks.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code))]
    offers_mpi: bool,
}

impl Launchers {
    pub fn of_this_process() -> Self {
        let environment = Environment::of_this_process();
        let task = Task::find(&environment);
        Self::read(environment, task.as_ref())
    }

    pub(super) fn read(mut environment: Environment, task: Option<&Task>) -> Self {
        let offers = ["PMIX_RANK", "PMI_RANK", "PMI_FD", "PALS_RANKID"];
        let offers_mpi = offers.iter().any(|name| environment.has(name));
        let leftover = forget_leftovers(&mut environment, task);

        let mut certain = None;
        let mut by_hand = None;
        let mut bare_ranks = Vec::new();
        for name in RANKS_WITH_NO_SIZE {
            bare_ranks.extend(environment.number(name).map(|rank| (name, rank)));
        }
        // A lone Open MPI process sets the one for itself, and `mpiexec -n 1` sets the other.
        let is_alone_on_host = environment.number("PALS_LOCAL_SIZE") == Some(1);
        bare_ranks.retain(|&(name, rank)| rank > 0 || (name != "PMIX_RANK" && !is_alone_on_host));

        for convention in INNERMOST_FIRST {
            let rank = environment.number(convention.rank_variable);
            let Some(size) = environment.number(convention.size_variable) else {
                let above_0 = rank.filter(|&rank| rank > 0);
                bare_ranks.extend(above_0.map(|rank| (convention.rank_variable, rank)));
                continue;
            };
            let claim = Claim { convention, size, rank };
            if convention != TORCHRUN || environment.has("TORCHELASTIC_RUN_ID") {
                certain = certain.or(Some(claim));
            } else if size > 1 {
                by_hand = Some(claim);
            }
        }
        Self { certain, by_hand, bare_ranks, leftover, offers_mpi }
    }

    /// The launcher that a world of MPI is to be compared with.
    pub fn likeliest(&self) -> Option<Claim> {
        let inside_srun = self.certain.filter(|claim| claim.convention != SRUN);
        inside_srun.or(self.by_hand).or(self.certain)
    }

    /// The launcher whose word a process can take, when it has nothing else to go by.
    pub fn beyond_doubt(&self) -> Result<Option<Claim>> {
        let chosen = match (self.by_hand, self.certain) {
            (Some(inner), Some(outer)) => Some(inner.within(outer)?),
            (by_hand, certain) => by_hand.or(certain),
        };
        let rank = chosen.map(Claim::stated_rank).transpose()?;
        // A launcher that gives no size may be inside a step, but not inside any other.
        if chosen.is_none_or(|claim| claim.convention == SRUN)
            && let Some((name, bare)) = self.bare_ranks.iter().find(|(_, bare)| Some(*bare) != rank)
        {
            return Err(Error::settings(format!(
                "{name} is {bare}, so a launcher started this process, but no variable says how \
                 many it started; give rank and world_size, or set RANK and WORLD_SIZE"
            )));
        }
        Ok(chosen)
    }

    pub fn names_any(&self) -> bool {
        self.likeliest().is_some() || !self.bare_ranks.is_empty()
    }

    /// Refuses a world that is too small for the launcher. `fix` says what to do.
    pub fn check_world(&self, world_size: usize, fix: &str) -> Result<()> {
        if let Some(claim) = self.likeliest() {
            return claim.check_world(world_size, fix);
        }
        let is_outside = |(name, rank): &&(&str, usize)| {
            RANKS_WITH_NO_SIZE.contains(name) && *rank >= world_size
        };
        let Some((name, rank)) = self.bare_ranks.iter().find(is_outside) else { return Ok(()) };
        Err(Error::settings(format!(
            "wrong launcher: {name} is {rank}, but this process is in a world of size \
             {world_size}, so several would load the same data; {fix}"
        )))
    }

    /// Whether this is a step of several tasks that MPI cannot join into one world.
    #[cfg(feature = "mpi")]
    pub fn is_plain_srun(&self) -> bool {
        let is_step = |claim: Claim| claim.convention == SRUN && claim.size > 1;
        self.likeliest().is_some_and(is_step) && !self.offers_mpi
    }
}

impl Claim {
    fn stated_rank(self) -> Result<usize> {
        let Convention { size_variable, rank_variable, .. } = self.convention;
        let size = self.size;
        self.rank.filter(|&rank| rank < size).ok_or_else(|| {
            Error::settings(format!(
                "{size_variable} is {size}, but {rank_variable} is not a number below that; set \
                 it, or give rank and world_size"
            ))
        })
    }

    /// The one to go by, if this is what a spawner in each of `outer`'s processes would set.
    fn within(self, outer: Self) -> Result<Self> {
        if self.rank.is_none() && self.size == outer.size {
            return Ok(outer);
        }
        let rank = self.stated_rank()?;
        let Some(outer_rank) = outer.rank else { return Ok(self) };
        // Spawners number their children one spawner after another, or in turns.
        if self.size.is_multiple_of(outer.size)
            && (rank / (self.size / outer.size) == outer_rank || rank % outer.size == outer_rank)
        {
            return Ok(self);
        }
        Err(Error::settings(format!(
            "the launchers disagree: {self} do not fit within {outer}; unset the variables that \
             are left over, or give rank and world_size"
        )))
    }

    pub fn check_world(self, world_size: usize, fix: &str) -> Result<()> {
        let Convention { name, size_variable, .. } = self.convention;
        let size = self.size;
        if world_size >= size {
            return Ok(());
        }
        Err(Error::settings(format!(
            "wrong launcher: {name} started {size} processes ({size_variable}={size}), but this \
             one is in a world of size {world_size}, so they would all load the same data; {fix}"
        )))
    }
}

/// Its variables and their values.
impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.rank {
            write!(f, "{}={rank} and ", self.convention.rank_variable)?;
        }
        write!(f, "{}={}", self.convention.size_variable, self.size)
    }
}
