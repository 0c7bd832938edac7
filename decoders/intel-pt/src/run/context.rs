//! Keeps track of who runs: the thread, and whether it is in a guest.

use rperf_flow::{Branch, Context, Event, Ticks};

use super::{Run, address_of};

/// How long before its record the trace may seem to reach a context switch, as its time is coarse.
const SWITCH_LEAD: Ticks = 1 << 17;

impl Run<'_> {
    /// Asks who runs now. `shown` is the event that has moved the time on.
    pub(super) fn update_context(&mut self, shown: Branch) {
        let (schedule, clock) = (self.window.schedule, self.state.clock.now());
        // The kernel writes the record of a switch before it changes stacks, and a virtual CPU may stand still in
        // between for any time. So the old thread goes on, unless the change may have gone unseen.
        let is_unbroken =
            self.state.is_enabled && !shown.from.is_none() && self.state.context.thread.is_some();
        let is_overdue = self.state.next_switch <= clock && self.enters_user(shown);
        if !(self.awaits_switch() && is_unbroken) || is_overdue {
            let is_seen = self.config.switch_ip.is_some();
            self.state.next_switch = if is_seen { schedule.next_switch(self.state.time) } else { Ticks::MAX };
        }
        let mut until = Ticks::MAX;
        while self.awaits_switch() {
            until = schedule.next_switch(self.state.next_switch);
            // Only the latest record can still be waiting for its change of stacks.
            if until > clock || until == Ticks::MAX {
                break;
            }
            self.state.next_switch = until;
        }
        let time = self.state.time.min(self.state.next_switch.saturating_sub(1));
        let (context, end) = schedule.context(time, self.offset(self.packet_at));
        self.state.context_until = if self.awaits_switch() { until } else { end };
        self.set_context(if self.state.in_guest { schedule.guest(context) } else { context });
    }

    /// Whether the time has passed the record of a switch whose change of stacks is still to come.
    pub(super) fn awaits_switch(&self) -> bool {
        self.state.next_switch <= self.state.time && self.state.next_switch != Ticks::MAX
    }

    fn set_context(&mut self, context: Context) {
        if context.space != self.state.context.space {
            let (graph, code) = (self.graph, self.window.code);
            self.returns.keep_addresses(|place| address_of(graph, code, place));
            (self.place, self.upper_space) = (None, code.upper_space(context));
        }
        if std::mem::replace(&mut self.state.context, context) != context {
            self.event(Event::Context(context));
        }
    }

    /// The flow has reached the kernel's function that changes stacks. Each time goes with the next record.
    pub(super) fn reach_switch(&mut self) {
        let (clock, timing, recorded) = (&self.state.clock, &self.config.timing, self.state.next_switch);
        let now = clock.estimate(clock.now(), self.instructions_since_tick(), timing).max(self.state.time);
        if recorded == Ticks::MAX || recorded > now.saturating_add(SWITCH_LEAD) {
            return;
        }
        self.state.time = self.state.time.max(recorded);
        self.state.next_switch = self.window.schedule.next_switch(recorded);
        self.update_context(Branch { from: self.state.ip, ..Branch::default() });
    }

    /// Applies the last PIP packet.
    pub(super) fn cross_guest_border(&mut self) {
        if std::mem::replace(&mut self.state.in_guest, self.state.next_in_guest) != self.state.next_in_guest {
            self.update_context(Branch::default());
        }
    }
}
