"""Judges the five promises from outside: by objects, Events and statuses. It imports nothing from Heddle."""

import itertools
import re
from collections import Counter, defaultdict

from tests.simulation.promises.model import EPSILON, FALSE_SIZE, GPU, LONG_GRACE, MIN_RUNTIME, Picture, total

HOLDS_ROOM = "Room is held for it as it frees up"
GIVES_WAY = ("be evicted again for", "blocks a reclaim from it")


class Oracle:
    def __init__(self, world):
        self._world = world
        self.seen = Counter()  # how often each check had something to judge
        self._disturbed_at = 0.0
        self._last_start = None  # the job, and when, if nothing has happened since
        self._freed_for = {}  # by pod that has evicted: its job
        self._evictions = defaultdict(list)  # of this instant, by preemptor
        self._before = {}  # by victim: the picture before it went, what was held then, and the last start
        self.blocking = set()  # the queues whose budget was all that blocked a reclaim, when all was last at rest
        self._rounds = Counter()  # by job that cannot be bound

    def picture(self):
        return Picture(self._world.objects, self._world.now)

    def disturbed(self, *, by_arrival=False):
        """Somebody other than the scheduler has changed something."""
        self.judge_evictions()
        if not by_arrival:
            self.blocking.clear()
        self._disturbed_at, self._last_start = self._world.now, None
        self._freed_for.clear()

    def restarted(self):
        self.disturbed()
        self._rounds.clear()

    def _held(self):
        return int(self._world.status("Partition", "gpu").get("held", {}).get(GPU, 0))

    # Promise 4, and the last part of 3.

    def binding(self, name):
        """It is about to be bound."""
        self._judge_earlier_evictions()
        picture = self.picture()
        if not (pod := next((each for each in picture.waiting if each.name == name), None)):
            return
        assert picture.used(pod.queue, picture.present) + pod.gpus <= picture.maximum[pod.queue], (
            f"{name} passes a maximum"
        )
        had_room_kept = name in self._freed_for or pod.reason == "Preempting" or HOLDS_ROOM in pod.message
        completes_a_gang = pod.is_member and len(picture.members(pod.job)) < pod.minimum < FALSE_SIZE
        shares_are_moving = self._world.node_came_at == picture.now  # the new node may have had no label yet
        if pod.gpus and not (had_room_kept or completes_a_gang or shares_are_moving or self._held()):
            self._keeps_the_order(picture, pod)
        grows = pod.gpus and pod.budget not in picture.allowed and not picture.is_guaranteed([pod])
        assert not (grows and pod.queue in self.blocking), f"{name} starts while its queue's budget blocks a reclaim"
        self.blocking.clear()
        self._may_take_over(picture, pod)
        self._last_start = pod.job, self._world.now

    def _may_take_over(self, picture, pod):
        """A newcomer that outranks a preemptor may take its room."""
        for other in (each for each in picture.waiting if each.name in self._freed_for):
            by_priority = other.queue == pod.queue and other.priority < pod.priority
            by_guarantee = picture.is_guaranteed([pod]) and not picture.is_guaranteed(picture.next_of(other) or [other])
            if (by_priority or by_guarantee) and pod.created >= int(self._disturbed_at):
                del self._freed_for[other.name]

    def _keeps_the_order(self, picture, pod):
        def ratio(queue):
            return picture.used(queue) / picture.guarantee[queue] if picture.guarantee[queue] else float("inf")

        for other in picture.waiting:
            is_plain = not (other.is_member or other.cpus or other.job in self._world.cursed) and other.gpus
            hogs_cpus = any(each.cpus > 1 and each.queue == other.queue for each in picture.present)
            is_waiting_plainly = other.created < picture.now - 2 and not any(
                each in other.message for each in GIVES_WAY
            )
            if is_plain and is_waiting_plainly and not hogs_cpus and picture.fits([other], picture.present):
                self.seen["order"] += 1
                would_give_way = picture.reclaim and not picture.is_guaranteed([other])
                assert would_give_way or ratio(other.queue) >= ratio(pod.queue) - EPSILON, (
                    f"{pod.name} went before {other.name}"
                )

    # Promise 3.

    def evicting(self, name):
        """A request that has to do with evicting this pod is about to be sent."""
        self._judge_earlier_evictions()
        if name not in self._before:
            self._before[name] = self.picture(), self._held(), self._last_start

    def _judge_earlier_evictions(self):
        if any(picture.now < self._world.now for picture, *_ in self._before.values()):
            self.judge_evictions()

    def evicted(self, name, message):
        self.blocking.clear()
        if found := re.search(r"(?:and|because) default/(\S+) (?:is within|has a higher)", message):
            self._evictions[found[1]].append(name)

    def judge_evictions(self):
        evictions, before, self._evictions, self._before = self._evictions, self._before, defaultdict(list), {}
        for preemptor, names in evictions.items():
            picture, held, last_start = next(state for name, state in before.items() if name in names)
            by_name = {each.name: each for each in picture.pods}
            if not {preemptor, *names} <= by_name.keys():
                continue  # it came within this instant
            pods, victims = picture.next_of(by_name[preemptor]), [by_name[each] for each in names]
            job = by_name[preemptor].job
            self._freed_for[preemptor] = job
            losers = {by_name[each].job for each in names}  # which need no room any more, or not as they did
            self._freed_for = {name: each for name, each in self._freed_for.items() if each not in losers}
            self._rounds[job] += job in self._world.cursed
            assert self._rounds[job] <= 1, f"{job} cannot be bound, and evicts again"
            unlawful = picture.obstacles(victims) - (
                {"PodDisruptionBudget"} if "overrideBudgetsAfter" in picture.spec else set()
            )
            assert not unlawful, f"{names} were evicted despite {unlawful}"
            if pods and len(evictions) == 1 and held == total(pods):
                self._were_needed(picture, pods, victims, last_start)
        if evictions:
            self._last_start = None

    def _were_needed(self, picture, pods, victims, last_start):
        self.seen["victims"] += 1
        first, groups = pods[0], defaultdict(list)
        for each in victims:
            goes_whole = each.is_member and set(picture.members(each.job)) <= set(victims)
            groups[each.job if goes_whole else each.name].append(each)
        reclaimed = [each for each in victims if each.queue != first.queue]
        assert not reclaimed or picture.is_guaranteed(pods), f"{first.name} reclaims beyond its guarantee"
        assert picture.is_lawful(list(groups.values()), first.queue), f"{first.name} reclaims too much: {list(groups)}"
        assert all(each.priority < first.priority for each in victims if each.queue == first.queue)
        slow = [each for each in picture.present if each.ends > picture.now + LONG_GRACE]
        for name, group in groups.items():
            staying = [each for each in picture.running if each not in victims or each in group]
            assert not picture.fits(pods, staying + slow), f"{name} was not needed for {first.name}"
        for name, group in groups.items() if len(pods) == 1 else ():
            others = [each for each in picture.running if each not in victims]
            surplus = len(group) - max(each.minimum for each in group)
            for fewer in itertools.combinations(group, max(surplus, 0)) if len(group) > 1 else ():
                staying = others + [each for each in group if each not in fewer] + slow
                assert not picture.fits(pods, staying), f"the surplus of gang {name} was enough for {first.name}"
        if last_start and max(each.created for each in pods) < last_start[1] - 1:
            just_started = {
                each.job for each in reclaimed if each.bound_at >= int(last_start[1]) and each.rule != "young"
            }
            assert last_start[0] not in just_started, f"{just_started} started only to be reclaimed by {first.name}"

    # Once nothing has happened for a while.

    def at_rest(self):
        self.judge_evictions()
        picture = self.picture()
        self.figures_are_true(picture)
        self._gangs_are_whole(picture)
        is_coming = any(each.ends for each in picture.present)
        vain = [
            each.name for each in picture.waiting if each.name in self._freed_for and each.job not in self._world.cursed
        ]
        assert is_coming or not vain, f"{vain} did not get the room that was freed for it"
        for (kind, name), body in self._world.objects.items():
            failures = body.get("status", {}).get("failed", 0) if kind == "Job" else 0
            assert failures <= self._world.own_failures[name], f"an eviction counted against Job {name}"
        for pods in picture.waiting_jobs():
            if pods[0].gpus and pods[0].job not in self._world.cursed:
                self._waits_for_good_reason(picture, pods)
                self._holds_no_room_in_vain(picture, pods)

    def figures_are_true(self, picture):
        status = self._world.status("Partition", "gpu")
        assert status.get("gpus", "0/0") == f"{total(picture.present)}/{sum(picture.nodes.values())}"
        for queue, guarantee in picture.guarantee.items():
            share = self._world.status("Queue", queue)["partitions"].get("gpu", {})
            shown = [int(share.get(kind, {}).get(GPU, 0)) for kind in ("used", "guaranteed")]
            assert shown == [picture.used(queue, picture.present), int(guarantee + EPSILON)], (
                f"queue {queue} shows {shown}"
            )

    def _gangs_are_whole(self, picture):
        for job, pod in {each.job: each for each in picture.pods if each.is_member}.items():
            members = picture.members(job)
            if not 0 < len(members) < picture.minimum(pod) or pod.minimum == FALSE_SIZE:
                continue
            assert job in self._world.bereaved, f"gang {job} is split"
            self.seen["short gangs"] += 1
            waiting = [each for each in picture.waiting if each.job == job]
            others = [each for each in picture.present if each.job != job]
            others_hold = any("Room is held" in each.message and each.job != job for each in picture.waiting)
            whole = [each._replace(job="moved") for each in members + waiting][: pod.minimum]
            could_move = len(whole) == pod.minimum and picture.fits(whole, others) and not picture.obstacles(members)
            stays_within = (
                not picture.reclaim or picture.used(pod.queue, others) + total(whole) <= picture.guarantee[pod.queue]
            )
            assert not (could_move and stays_within) or others_hold, f"gang {job} could restart elsewhere"

    def _waits_for_good_reason(self, picture, pods):
        """Promise 1, and that no job waits which could start."""
        first = pods[0]
        if any(each.node not in picture.nodes for each in picture.members(first.job)):
            return  # a drain is about to take its gang
        ways = list(picture.ways_in(pods))
        clear = [victims for victims in ways if not picture.obstacles(victims)]
        is_owed = picture.reclaim and first.may_evict and picture.is_guaranteed(pods)
        others_are_above = any(picture.is_above(queue) for queue in picture.guarantee if queue != first.queue)
        self.seen["owed"] += is_owed and others_are_above
        holders = [each for each in picture.waiting if HOLDS_ROOM in each.message and each.name != first.name]
        peer_holds = any(each.queue == first.queue for each in holders) and "is kept for" in first.message
        peer_holds_the_maximum = peer_holds and first.reason == "QueueFull"
        fewest = [each.name for each in min(clear, key=len, default=[])]
        said = f"{first.name} waits although it could start by evicting {fewest}: {first.message}"
        if any(each.reason == "Preempting" for each in picture.waiting):
            # Only a victim with a long grace period is still there, and room is kept for its preemptor.
            is_quick = any(all(each.grace <= LONG_GRACE for each in victims) for victims in clear)
            others = [each for each in picture.waiting if each.reason == "Preempting" and each.name != first.name]
            came_last = first.created >= int(self._disturbed_at)  # or else the quick way may have opened later
            assert others or not (is_quick and came_last), said
        elif any(each in first.message for each in GIVES_WAY):
            assert not picture.is_guaranteed(pods), said
            assert any(
                picture.is_guaranteed(other) for other in picture.waiting_jobs() if other[0].queue != first.queue
            ), said
        elif clear:
            is_kept_for_another = "is kept for" in first.message and any(
                HOLDS_ROOM in each.message for each in picture.waiting if each.job != first.job
            )
            assert is_kept_for_another, said
            assert not (is_owed and others_are_above) or peer_holds_the_maximum, said
        elif ways and is_owed and not peer_holds_the_maximum:
            self.seen["obstacles"] += 1
            names = {word for victims in ways for word in picture.obstacles(victims)}
            assert any(word in first.message for word in names), f"{first.name} does not name {names}: {first.message}"
            only_budgets = any(
                picture.obstacles(victims) == {"PodDisruptionBudget"}
                and all(each.queue != first.queue for each in victims)
                for victims in ways
            )
            # The time until an override runs from when the budget is all that is left.
            just_aged = any(
                each.rule == "young" and each.bound_at + MIN_RUNTIME > picture.now - 65 for each in picture.running
            )
            assert just_aged or not (only_budgets and "overrideBudgetsAfter" in picture.spec), (
                f"{first.name} waits for a budget"
            )
            if (
                only_budgets
                and not just_aged
                and (named := re.search(r"PodDisruptionBudget default/(\S+) does not", first.message))
            ):
                self.blocking |= {each.queue for each in picture.running if each.budget == named[1]} - {first.queue}
                self.seen["budgets that block"] += 1

    def _holds_no_room_in_vain(self, picture, pods):
        first = pods[0]
        if HOLDS_ROOM in first.message:
            self.seen["reservations"] += 1
            evictable = {each for groups in picture.victim_sets(pods) for group in groups for each in group}
            endless = [each for each in picture.running if each.endless and each not in evictable]
            assert picture.fits(pods, endless), f"{first.name} holds room, and waits on endless pods"
