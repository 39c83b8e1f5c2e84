//! The refused requests that the heap is making room for, oldest first.
//!
//! The room that is made for one is kept from all that came after it, so none starves.

use crate::Pool;
use crate::layout::Shape;

/// The most requests that are remembered. Later ones get their turn as these leave.
const MAX_DEMANDS: usize = 64;
/// Room is held for this many frames after it was made, or after the request was last repeated.
const HOLD_FRAMES: u64 = 2;
/// A request for which room is costly is worked on once it has been repeated for this many frames
/// in which nothing was freed.
const INSISTENCE_FRAMES: u64 = 8;

/// How room is to be made for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Any pools shrink until the budget has this many bytes for a new page.
    Page(u64),
    /// Its own pool makes a hole.
    Hole,
}

#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub pool: Pool,
    pub shape: Shape,
    /// Whether it could do with a hole in a shared page.
    pub can_share: bool,
    pub route: Route,
    /// The bytes that its new page has to leave in the budget, for replacing pages. `None` once nothing
    /// more can be recovered, so that it may have them however the estimates waver.
    pub reserve: Option<u64>,
    /// Whether the caller was told that it only has to wait.
    pub is_promised: bool,
    /// The block that is reserved for it.
    pub block: Option<u32>,
    /// While it is too costly to work on: the frame since which it has been, and the heap's total of
    /// freed bytes then.
    pub postponed: Option<(u64, u64)>,
    /// The last frame in which it was asked for.
    pub asked: u64,
    /// The first frame in which there was room for it.
    pub met: Option<u64>,
}

impl Demand {
    /// The bytes of the budget that are held for it.
    pub fn held_bytes(&self) -> u64 {
        match self.route {
            Route::Page(bytes) if self.block.is_none() && self.postponed.is_none() => bytes,
            _ => 0,
        }
    }

    /// Whether the heap is still working to make room for it.
    pub fn needs_work(&self) -> bool {
        self.met.is_none() && self.postponed.is_none()
    }

    /// Whether the caller has lost interest. `latest` is the frame of the heap's last refusal. A
    /// caller who asks for nothing at all may be waiting for `defragment` to finish.
    pub fn has_lapsed(&self, frame: u64, latest: u64) -> bool {
        let is_ready = self.met.is_some_and(|met| frame - met.max(self.asked) > HOLD_FRAMES);
        let since = if self.postponed.is_some() { frame } else { latest };
        is_ready || since.saturating_sub(self.asked) > HOLD_FRAMES
    }
}

#[derive(Default)]
pub(crate) struct Demands {
    pub list: Vec<Demand>,
    /// The frame of the last refusal.
    pub latest: u64,
}

impl Demands {
    pub fn position(&self, pool: Pool, shape: Shape) -> Option<usize> {
        self.list.iter().position(|demand| (demand.pool, demand.shape) == (pool, shape))
    }

    /// The bytes of the budget that are held for the requests that came before this one.
    pub fn held_before(&self, pool: Pool, shape: Shape) -> u64 {
        let earlier = self.position(pool, shape).unwrap_or(self.list.len());
        self.list[..earlier].iter().map(Demand::held_bytes).sum()
    }

    /// The route on which room was promised for a request, if it was.
    pub fn promised_route(&self, pool: Pool, shape: Shape) -> Option<Route> {
        let demand = &self.list[self.position(pool, shape)?];
        demand.is_promised.then_some(demand.route)
    }

    pub fn may_have_reserve(&self, pool: Pool, shape: Shape) -> bool {
        self.position(pool, shape).is_some_and(|position| self.list[position].reserve.is_none())
    }

    /// The bytes of the budget that all of the requests need, with the reserve.
    pub fn needed_bytes(&self) -> u64 {
        let for_pages = || self.list.iter().filter(|demand| demand.held_bytes() > 0);
        let reserve = for_pages().filter_map(|demand| demand.reserve).max().unwrap_or(0);
        for_pages().map(Demand::held_bytes).sum::<u64>() + reserve
    }

    pub fn any_needs_work(&self) -> bool {
        self.list.iter().any(Demand::needs_work)
    }

    /// Adds a demand, or renews it in its place.
    pub fn insert(&mut self, mut demand: Demand) {
        self.latest = demand.asked;
        match self.position(demand.pool, demand.shape) {
            Some(position) => {
                let earlier = self.list[position].postponed;
                demand.postponed = demand.postponed.and_then(|(now, freed)| match earlier? {
                    (_, earlier_freed) if earlier_freed != freed => Some((now, freed)),
                    (since, _) => (now - since < INSISTENCE_FRAMES).then_some((since, freed)),
                });
                self.list[position] = Demand { block: self.list[position].block, ..demand };
            }
            None => self.list.extend((self.list.len() < MAX_DEMANDS).then_some(demand)),
        }
    }
}
