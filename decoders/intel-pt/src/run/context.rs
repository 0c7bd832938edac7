//! Keeps track of who runs: the thread, and whether it is in a guest.

use rperf_flow::{Branch, Context, Event, Ticks};

use super::{Run, address_of};

/// How long before its record the trace may seem to reach a context switch, as its time is coarse.
const SWITCH_LEAD: Ticks = 1 << 17;

impl Run<'_> {
    /// Asks who runs now. `shown` is the event that has moved the time on.
    pub(super) fn update_context(&mut self, shown: Branch) {
        let (time, schedule) = (self.state.time, self.window.schedule);
        let (mut context, until) = schedule.context(time, self.offset(self.packet_at));
        if self.state.in_guest {
            context = schedule.guest(context);
        }
        // The kernel writes the record of a switch a little before it changes stacks. Until then, the calls and
        // returns are still those of the old thread.
        let is_early = self.config.switch_ip.is_some() && self.state.is_enabled && !shown.from.is_none();
        let is_held = is_early && !self.state.awaits_switch && context.thread != self.state.context.thread;
        self.state.awaits_switch = is_held && self.state.context.thread.is_some();
        if self.state.awaits_switch {
            self.state.context_until = schedule.next_switch(time).min(time.saturating_add(SWITCH_LEAD));
        } else {
            self.state.context_until = until;
            self.set_context(context);
        }
    }

    fn set_context(&mut self, context: Context) {
        if context.space != self.state.context.space {
            let (graph, code) = (self.graph, self.window.code);
            self.returns.keep_addresses(|place| address_of(graph, code, place));
            self.place = None;
        }
        if std::mem::replace(&mut self.state.context, context) != context {
            self.event(Event::Context(context));
        }
    }

    /// The flow has reached the kernel's function that changes stacks.
    pub(super) fn reach_switch(&mut self) {
        if !self.state.awaits_switch {
            let (clock, timing) = (&self.state.clock, &self.config.timing);
            let now = clock.estimate(clock.now(), self.instructions_since_tick(), timing);
            let recorded = self.window.schedule.next_switch(self.state.time);
            if recorded > now.saturating_add(SWITCH_LEAD) {
                return;
            }
            self.state.time = recorded;
        }
        self.update_context(Branch::default());
    }

    /// Applies the last PIP packet.
    pub(super) fn cross_guest_border(&mut self) {
        if std::mem::replace(&mut self.state.in_guest, self.state.next_in_guest) != self.state.next_in_guest {
            self.update_context(Branch::default());
        }
    }
}
