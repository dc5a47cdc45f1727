//! Alarms. One member raises an alarm, and it restricts writes on every member until an operator clears it.

use std::collections::BTreeSet;

use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::pb::{AlarmMember, AlarmRequest, AlarmType};
use keelson_raft::MemberId;

/// The alarms that are raised.
#[derive(Clone, Default)]
pub struct Alarms {
    raised: BTreeSet<Alarm>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Alarm {
    /// An [`AlarmType`] as a number, so that a kind which this release does not know is kept.
    kind: i32,
    /// The member that the alarm is about.
    member: MemberId,
}

impl Alarm {
    fn to_message(self) -> AlarmMember {
        AlarmMember { member_id: self.member.0, alarm: self.kind }
    }
}

impl Alarms {
    pub(crate) fn new(saved: &[AlarmMember]) -> Self {
        let raised = saved.iter().map(|alarm| Alarm { kind: alarm.alarm, member: MemberId(alarm.member_id) });
        Self { raised: raised.collect() }
    }

    /// Whether an alarm of this kind is raised for any member.
    pub fn has(&self, kind: AlarmType) -> bool {
        self.raised.iter().any(|alarm| alarm.kind == kind as i32)
    }

    /// Every alarm, in order of kind and then of member.
    pub fn list(&self) -> impl Iterator<Item = AlarmMember> {
        self.raised.iter().map(|alarm| alarm.to_message())
    }

    /// Raises or clears an alarm. As in etcd, the response lists the alarm if it is raised, or was there to be cleared.
    pub(crate) fn apply(&mut self, request: AlarmRequest) -> Vec<AlarmMember> {
        let alarm = Alarm { kind: request.alarm, member: MemberId(request.member_id) };
        let is_listed = match request.action() {
            AlarmAction::Activate if request.alarm() != AlarmType::None => {
                self.raised.insert(alarm);
                true
            }
            AlarmAction::Deactivate => self.raised.remove(&alarm),
            _ => false,
        };
        if is_listed { vec![alarm.to_message()] } else { Vec::new() }
    }
}
