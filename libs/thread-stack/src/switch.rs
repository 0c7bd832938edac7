//! The rules for a thread that changes stacks: `swapcontext`, hand-written switches and Go's scheduler.
//!
//! Loading the stack pointer changes nothing yet. The next call, return or indirect jump tells what it was for.
//! If several parked stacks could go on there, the thread gets the frames that they all have, and the returns that
//! follow tell them apart.

use rperf_flow::{Address, Branch, BranchFlags};

use crate::parked::{Parked, ParkedStacks};
use crate::{CallStack, Fact};

/// A stack that could be any of more than these is parked with only the frames that are certain.
const MOST_CANDIDATES: usize = 64;

/// A stack goes on in one of the few newest frames: the others are not the switch's own.
const SWITCH_FRAMES: usize = 4;

/// A parked stack that the thread may be in, and how many of its frames lie below the certain ones.
type Candidate = (Parked, usize);

/// What lies below a thread's frames.
#[derive(Clone, Debug, Default)]
enum Floor {
    #[default]
    Nothing,
    Unknown,
    OneOf(Vec<Candidate>),
}

/// A stack that was left by a call, as to run a function on the system's stack.
#[derive(Debug)]
struct Origin {
    frames: Vec<Address>,
    floor: Floor,
    parked: Vec<Parked>,
}

#[derive(Debug, Default)]
pub(crate) struct Switches {
    /// The height of the stack when its pointer was loaded, until the next transfer.
    loaded_at: Option<usize>,
    /// The height of a stack that has made a call on another one, and takes its own pointer back after that.
    borrows_at: Option<usize>,
    has_switched: bool,
    floor: Floor,
    origin: Option<Origin>,
}

/// What the rules work on.
pub(crate) struct Scene<'a> {
    pub stack: &'a mut CallStack,
    /// `None` unless all of the process's parked stacks are known.
    pub parked: &'a mut Option<ParkedStacks>,
    pub code: &'a dyn Fn(Address, Fact) -> bool,
}

impl Switches {
    pub(crate) fn load_stack_pointer(&mut self, stack: &CallStack) {
        let height = Some(stack.height());
        self.loaded_at = height.filter(|_| self.borrows_at != height);
        self.borrows_at.take_if(|borrowed| *borrowed >= stack.height());
    }

    pub(crate) fn forget_load(&mut self, stack: &CallStack) {
        self.loaded_at.take_if(|loaded| *loaded == stack.height());
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.loaded_at.is_some()
    }

    /// Whether the stack's own rules are not enough.
    #[inline]
    pub(crate) fn has_a_say(&self) -> bool {
        self.has_switched || self.loaded_at.is_some()
    }

    /// Follows a branch in place of the stack, and tells whether the thread is then in another one.
    pub(crate) fn follow(&mut self, branch: &Branch, scene: &mut Scene<'_>) -> bool {
        let (Branch { to, flags, .. }, code) = (*branch, scene.code);
        if !flags.is_ordinary() || to.is_none() {
            scene.stack.follow(branch, code);
            return false;
        }
        let height = scene.stack.height();
        if self.loaded_at.take_if(|loaded| *loaded >= height) == Some(height) {
            if flags.contains(BranchFlags::CALL) {
                // Like Go's `systemstack`, it will come back, so its callers still wait for it.
                if code(branch.from.plus(branch.length.into()), Fact::LoadsStackPointer) {
                    self.borrows_at = Some(height);
                    scene.stack.follow(branch, code);
                    return false;
                }
                let (frames, floor) = (known(scene.stack), self.floor.clone());
                self.origin = Some(Origin { frames, floor, parked: self.park(scene) });
                scene.stack.follow(branch, code);
                return true;
            }
            scene.stack.leaves_retpoline();
            return self.land(branch, scene);
        }
        let is_return = flags.contains(BranchFlags::RETURN) && scene.stack.depth() == 0;
        if scene.stack.follow(branch, code) {
            return false;
        }
        if let Floor::OneOf(candidates) = &self.floor {
            let candidates = candidates.iter().map(|(stack, below)| (stack, *below));
            let left = find(candidates, branch, code);
            if !left.is_empty() || is_return {
                self.resume(left, scene);
            }
            return false;
        }
        // The way back from a borrowed stack may restore the pointer from a register, which looks like no switch.
        is_return
            && code(to, Fact::FollowsCall)
            && (self.goes_back(to, scene) || self.resume_parked(branch, scene))
    }

    /// Follows the return or the jump after a load of the stack pointer.
    fn land(&mut self, branch: &Branch, scene: &mut Scene<'_>) -> bool {
        let (Branch { from, to, .. }, code) = (*branch, scene.code);
        if scene.stack.depth() == 0 && self.goes_back(to, scene) {
            return true;
        }
        if scene.stack.lands_exception(to, code) {
            return false;
        }
        let own = scene.stack.known_frames();
        let is_own_return = own.iter().any(|frame| frame.return_to == to);
        if !is_own_return && code(to, Fact::SharesFunctionWith(from)) && !code(to, Fact::FollowsCall) {
            self.load_stack_pointer(scene.stack);
            return false;
        }
        let is_in_own = || own.iter().rev().any(|frame| code(frame.site(), Fact::SharesFunctionWith(to)));
        let stays = match scene.parked.as_ref() {
            _ if code(to, Fact::StartsFunction) && !is_own_return => false,
            Some(parked) => {
                let others = parked.iter().map(|stack| (stack, stack.len()));
                let is_open_to = |(stack, _): &Candidate| !is_own_return || stack.contains(&to);
                (is_own_return || is_in_own()) && !find(others, branch, code).iter().any(is_open_to)
            }
            // A stack that was never seen may have stopped at the same place. Only `longjmp` is safe to follow.
            None => !is_own_return && code(to, Fact::FollowsCall) && is_in_own(),
        };
        if stays {
            scene.stack.follow(branch, code);
            return false;
        }
        self.origin = None;
        self.park(scene);
        if !self.resume_parked(branch, scene) && !code(to, Fact::StartsFunction) {
            self.floor = Floor::Unknown;
        }
        true
    }

    /// Goes back to the stack that the function which returns has come from.
    fn goes_back(&mut self, to: Address, scene: &mut Scene<'_>) -> bool {
        let Some(mut origin) = self.origin.take_if(|origin| origin.frames.last() == Some(&to)) else {
            return false;
        };
        scene.parked.iter_mut().for_each(|all| origin.parked.iter().for_each(|stack| all.remove(stack)));
        origin.frames.pop();
        self.enter(&origin.frames, origin.floor, scene.stack);
        true
    }

    /// Leaves the stack for an empty one. Returns each stack that it may have been.
    fn park(&mut self, scene: &mut Scene<'_>) -> Vec<Parked> {
        let frames = known(scene.stack);
        let on = |below: &[Address]| Parked::from([below, &frames].concat());
        let mut stacks = match &self.floor {
            Floor::Nothing if scene.stack.height() == frames.len() => vec![on(&[])],
            Floor::OneOf(candidates) if candidates.len() <= MOST_CANDIDATES => {
                candidates.iter().map(|(stack, below)| on(&stack[..*below])).collect()
            }
            _ => vec![on(&[Address::NONE])],
        };
        stacks.retain(|stack| stack.last().is_some_and(|newest| !newest.is_none()));
        scene.parked.take_if(|all| !stacks.iter().all(|stack| all.add(stack)));
        self.enter(&[], Floor::Nothing, scene.stack);
        stacks
    }

    fn resume_parked(&mut self, branch: &Branch, scene: &mut Scene<'_>) -> bool {
        let all = scene.parked.iter().flat_map(|all| all.iter().map(|stack| (stack, stack.len())));
        let candidates = find(all, branch, scene.code);
        (!candidates.is_empty()).then(|| self.resume(candidates, scene)).is_some()
    }

    /// The thread is in one of these stacks, and gets the frames that they agree on.
    fn resume(&mut self, mut candidates: Vec<Candidate>, scene: &mut Scene<'_>) {
        let Some((first, height)) = candidates.first().cloned() else {
            return self.enter(&[], Floor::Unknown, scene.stack);
        };
        let shared = |(stack, below): &Candidate| {
            let pairs = stack[..*below].iter().rev().zip(first[..height].iter().rev());
            pairs.take_while(|(one, other)| one == other && !one.is_none()).count()
        };
        let certain = candidates.iter().map(shared).min().unwrap_or(0);
        candidates.iter_mut().for_each(|(_, below)| *below -= certain);
        if candidates.len() == 1 {
            scene.parked.iter_mut().for_each(|all| all.remove(&first));
        }
        let floor = match &candidates[..] {
            all if all.iter().any(|(stack, below)| stack[..*below] == [Address::NONE]) => Floor::Unknown,
            all if all.iter().all(|(_, below)| *below == 0) => Floor::Nothing,
            _ => Floor::OneOf(candidates),
        };
        self.enter(&first[height - certain..height], floor, scene.stack);
    }

    fn enter(&mut self, frames: &[Address], floor: Floor, stack: &mut CallStack) {
        stack.clear();
        frames.iter().for_each(|&return_to| stack.open(return_to));
        (self.floor, self.borrows_at, self.has_switched) = (floor, None, true);
    }
}

fn known(stack: &CallStack) -> Vec<Address> {
    stack.known_frames().iter().map(|frame| frame.return_to).collect()
}

/// Of stacks and their heights, those in which a branch can go on, each with the height that it then has.
fn find<'a>(
    stacks: impl Iterator<Item = (&'a Parked, usize)> + Clone,
    &Branch { to, .. }: &Branch,
    code: &dyn Fn(Address, Fact) -> bool,
) -> Vec<Candidate> {
    let by = |most: usize, is_target: &dyn Fn(Address) -> bool| -> Vec<_> {
        let cut = |(stack, height): (&Parked, usize)| {
            let newer = stack[..height]
                .iter()
                .rev()
                .take(most)
                .position(|&frame| !frame.is_none() && is_target(frame))?;
            Some((stack.clone(), height - 1 - newer))
        };
        stacks.clone().filter_map(cut).collect()
    };
    let returns = by(SWITCH_FRAMES, &|frame| frame == to);
    if !returns.is_empty() || code(to, Fact::StartsFunction) {
        return returns;
    }
    by(usize::MAX, &|frame| code(Address(frame.0 - 1), Fact::SharesFunctionWith(to)))
}
