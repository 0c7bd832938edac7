//! One thread's way through the call tree.

use rperf_flow::{Address, Branch, BranchFlags, Context, Fault, Transfer};
use rperf_machine::Moment;
use rperf_thread_stack::{Call, CallStack};

use super::functions::{Functions, Spot};
use super::moves::{Kind, Move, Turn, Way};
use super::sprint::{Caller, Progress, sprint};
use super::stopwatch::Stopwatch;
use super::timeline::Narrator;
use super::tree::Tree;
use super::turns::Owner;
use super::{Change, NamedThread};
use crate::Recording;
use crate::merge::is_retpoline;
use crate::synthesis::STACK_SWITCHERS;

/// What a track works with during one turn.
pub(super) struct Stage<'a, 'r> {
    pub recording: &'r Recording,
    pub functions: &'a Functions<'r>,
    pub tree: &'a mut Tree<'r>,
    pub narrator: &'a mut Option<Narrator<'r>>,
    pub context: Context,
}

impl Stage<'_, '_> {
    fn note(&mut self, time: u64, change: Change<'static>) {
        self.narrator.iter_mut().for_each(|narrator| narrator.note(time, change));
    }

    /// A move does not tell where a return stood. That of a thunk stands by the call's target.
    fn is_retpoline(&self, call: Call) -> bool {
        let map = self.recording.find_map(self.context, call.target);
        map.is_some_and(|map| is_retpoline(self.recording, map, call, call.target))
    }

    fn is_indirect_jump(&self, branch: &Branch) -> bool {
        let code = self
            .recording
            .find_map(self.context, branch.from)
            .map(|map| self.recording.code(map, branch.from));
        let instruction = branch.set.unwrap_or_default().instructions(code.unwrap_or_default()).next();
        instruction.is_some_and(|instruction| instruction.transfer == Transfer::IndirectJump)
    }
}

pub(super) struct Track<'r> {
    pub owner: Owner,
    pub runner: NamedThread<'r>,
    pub time: u64,
    /// The stream that it was last in, and how many restarts that had made by then.
    pub last_seen: Option<(usize, u64)>,
    /// How many gaps there had been, in all streams, when its last turn began.
    pub gaps: u64,
    pub may_have_run_unseen: bool,
    calls: CallStack,
    /// One for each frame of `calls`.
    callers: Vec<Caller>,
    root: u32,
    node: u32,
    /// The stack that the narrator last told of. It stays through a gap, after which it often proves still there.
    told: u32,
    /// How many of its thread's execs it has seen.
    execs: usize,
    paused_at: Option<Address>,
}

impl<'r> Track<'r> {
    pub(super) fn new(recording: &Recording, owner: Owner, runner: NamedThread<'r>, root: u32) -> Self {
        Self {
            owner,
            runner,
            time: 0,
            last_seen: None,
            gaps: 0,
            may_have_run_unseen: false,
            calls: CallStack::new(recording.machine().kernel_start(), true),
            callers: Vec::new(),
            root,
            node: root,
            told: root,
            execs: 0,
            paused_at: None,
        }
    }

    /// Catches up with an exec or a new name.
    pub(super) fn enter(&mut self, stage: &mut Stage<'_, 'r>, runner: NamedThread<'r>) {
        let execs =
            runner.thread.map_or(&[][..], |thread| stage.recording.machine().thread_info(thread).execs());
        let execs = execs.partition_point(|&exec| exec <= Moment(stage.context.moment));
        if execs > self.execs {
            self.calls.leave_program();
            self.callers.drain(..self.callers.len() - self.calls.height());
            self.go_to(stage, self.root, false);
        } else if runner == self.runner {
            return;
        }
        self.go_to(stage, self.node, false);
        let (old_root, root) = (self.root, stage.tree.root(runner));
        let mut below = root;
        let mut graft = |node: u32| {
            let old = *stage.tree.node(node);
            let parent = if old.parent == old_root { root } else { below };
            below = if node == old_root { root } else { stage.tree.child(parent, old.function) };
            stage.tree.position(below)
        };
        self.callers.iter_mut().for_each(|caller| caller.position = graft(caller.position.node()));
        self.node = graft(self.node).node();
        (self.root, self.told, self.runner, self.execs) = (root, self.node, runner, execs);
    }

    /// A turn that `goes_on` from the last without a break gets the time between the two.
    pub(super) fn take_turn(
        &mut self,
        stage: &mut Stage<'_, 'r>,
        turn: &Turn,
        is_timed: bool,
        goes_on: bool,
    ) {
        let mut watch = is_timed.then(|| Stopwatch::new(&turn.readings));
        if let Some(watch) = watch.as_mut().filter(|_| !goes_on || self.time == 0) {
            self.time = self.time.max(watch.time_after(0));
        }
        let (mut moves, mut ways) = (&turn.moves[..], turn.ways.iter());
        let mut progress = Progress { done: 0, time: self.time, watch };
        loop {
            if stage.narrator.is_none() {
                moves = &moves[self.take_plain(stage.tree, moves, &mut progress)..];
            }
            let next = moves.split_off_first();
            progress.run_to(
                stage.tree.node(self.node),
                next.map_or(turn.instructions as u32, |next| next.after()),
            );
            self.time = progress.time;
            let Some(next) = next else { return };
            self.take_move(stage, *next, &mut ways);
        }
    }

    fn take_plain(&mut self, tree: &mut Tree<'_>, moves: &[Move], progress: &mut Progress<'_>) -> usize {
        let mut here = tree.position(self.node);
        let taken = sprint(moves, tree, (&mut here, &mut self.callers, self.calls.depth() > 0), progress);
        for caller in &self.callers[self.calls.height()..] {
            self.calls.take(&plain_call(caller.return_to), |_, _| false);
        }
        self.node = here.node();
        taken
    }

    fn take_move(&mut self, stage: &mut Stage<'_, 'r>, next: Move, ways: &mut std::slice::Iter<'_, Way>) {
        let (address, to) = (next.address, next.to());
        match next.kind() {
            Kind::Call => self.take_branch(stage, &plain_call(address), to),
            Kind::Return => {
                let flags = BranchFlags::BRANCH | BranchFlags::RETURN;
                self.take_branch(
                    stage,
                    &Branch { from: address, to: address, flags, length: 1, set: None },
                    to,
                );
            }
            Kind::Jump => self.settle(stage, address, to, to.is_start),
            Kind::Other => match ways.next() {
                Some(Way::Branch(branch)) if branch.from.is_none() => self.resume(stage, branch.to, to),
                Some(Way::Branch(branch)) => self.take_branch(stage, branch, to),
                Some(Way::Onward(address)) => self.settle(stage, *address, to, false),
                Some(Way::Found(address)) => self.resume(stage, *address, to),
                Some(Way::Gap(fault, address)) => self.lose(stage, *fault, *address),
                Some(Way::Restart) | None => {}
            },
        }
    }

    pub(super) fn lose(&mut self, stage: &mut Stage<'_, 'r>, fault: Fault, address: Address) {
        self.calls.lose(address);
        (self.node, self.paused_at) = (self.root, None);
        stage.note(self.time, Change::Gap(fault, address));
    }

    /// No open call will return.
    pub(super) fn clear(&mut self, stage: &mut Stage<'_, 'r>) {
        self.calls.clear();
        self.callers.clear();
        self.go_to(stage, self.root, false);
    }

    #[cold]
    fn resume(&mut self, stage: &mut Stage<'_, 'r>, address: Address, to: Spot) {
        let goes_on = self.paused_at.take() == Some(address);
        if !goes_on && self.may_have_run_unseen {
            self.calls.lose(Address::NONE);
        }
        stage.note(self.time, Change::Resume);
        if !address.is_none() {
            self.calls.resume(address);
            self.settle(stage, address, to, to.is_start && !goes_on);
        }
    }

    #[inline]
    fn take_branch(&mut self, stage: &mut Stage<'_, 'r>, branch: &Branch, to: Spot) {
        let (next, height) = (branch.from.plus(branch.length.into()), self.callers.len());
        self.calls.take(branch, |call, _| stage.is_retpoline(call));
        if branch.to.is_none() {
            self.paused_at = Some(next);
        } else if branch.flags.contains(BranchFlags::CALL) && branch.to != next {
            if height == CallStack::MAX_DEPTH {
                self.callers.drain(..height + 1 - self.calls.height());
            }
            self.callers.push(Caller { position: stage.tree.position(self.node), return_to: next });
            let node = stage.tree.child(self.node, to.function);
            self.go_to(stage, node, true);
        } else if self.callers.get(self.calls.height()).is_some_and(|caller| caller.return_to == branch.to) {
            self.settle(stage, branch.to, to, false);
        } else {
            self.jump(stage, branch, to);
        }
        if branch.flags.contains(BranchFlags::TRACE_END) {
            stage.note(self.time, Change::Pause);
        }
    }

    /// Takes a jump, or a return that matches no call.
    fn jump(&mut self, stage: &mut Stage<'_, 'r>, branch: &Branch, to: Spot) {
        let function = stage.tree.node(self.node).function;
        let is_other = function != to.function && function != Tree::NONE;
        if is_other && to.has_symbol && !to.is_start && self.calls.height() == self.callers.len() {
            self.leap(stage, branch, function, to);
        }
        self.settle(stage, branch.to, to, is_other && to.is_start);
    }

    /// A computed jump into the middle of another function is `longjmp`, an exception or a switch of stacks.
    fn leap(&mut self, stage: &mut Stage<'_, 'r>, branch: &Branch, from: u32, to: Spot) {
        if branch.flags.contains(BranchFlags::CONDITIONAL)
            || !(branch.flags.contains(BranchFlags::RETURN) || stage.is_indirect_jump(branch))
        {
            return;
        }
        if stage.functions.get(from).name.is_some_and(|name| STACK_SWITCHERS.contains(&name)) {
            return self.clear(stage);
        }
        if let Some(caller) = self.callers.iter().rfind(|caller| caller.position.function() == to.function) {
            let flags = BranchFlags::BRANCH | BranchFlags::RETURN;
            self.calls.take(&Branch { to: caller.return_to, flags, ..*branch }, |_, _| false);
        }
    }

    /// The flow is at `address`, and `calls` may have closed frames or taken some up.
    #[inline]
    fn settle(&mut self, stage: &mut Stage<'_, 'r>, address: Address, to: Spot, is_call: bool) {
        if self.calls.awaits_a_place() {
            let symbol = stage.recording.symbol(stage.context, address);
            self.calls.reach(symbol.map_or(address..address.plus(1), |symbol| symbol.start..symbol.end));
        }
        let likely = self.callers.get(self.calls.height()).map_or(self.node, |caller| caller.position.node());
        self.callers.truncate(self.calls.height());
        let parent = self
            .callers
            .last()
            .filter(|_| self.calls.depth() > 0)
            .map_or(self.root, |caller| caller.position.node());
        let known = stage.tree.node(likely);
        let is_right = known.parent == parent && known.function == to.function;
        let node = if is_right { likely } else { stage.tree.child(parent, to.function) };
        self.go_to(stage, node, is_call);
    }

    #[inline]
    fn go_to(&mut self, stage: &mut Stage<'_, 'r>, node: u32, is_call: bool) {
        stage.tree.node(node).calls += u64::from(is_call);
        if let Some(narrator) = stage.narrator {
            narrator.shift(self.time, stage.tree, std::mem::replace(&mut self.told, node), node, is_call);
        }
        self.node = node;
    }
}

/// Stands for a [plain call](Kind::Call), of which a stack needs to know only where it comes back.
fn plain_call(return_to: Address) -> Branch {
    let from = Address(return_to.0 - 1);
    Branch { from, to: from, flags: BranchFlags::BRANCH | BranchFlags::CALL, length: 1, set: None }
}
