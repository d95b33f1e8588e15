"""A placement's report: its counts by variant and by day, and its experiment's result."""

import itertools
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple, cast

from sqlalchemy import Connection

from foldin.errors import NotFound
from foldin.placements.reports.attribution import Attribution, Sales, UserSales, attribute
from foldin.placements.reports.statistics import Moments, split_is_off
from foldin.placements.reports.verdicts import lifts, verdict
from foldin.placements.splits import shares_of
from foldin.schemas.placements import CONTROL
from foldin.schemas.records import LAST_SECOND
from foldin.schemas.reports import Counts, Day, Experiment, Metric, Report, ReportQuery, VariantReport
from foldin.store.placements import definitions
from foldin.store.placements.definitions import Saved, iso_time
from foldin.store.placements.outcomes import DayCounts, Scope, UserSums, read_outcomes
from foldin.store.placements.served import NEVER

LAST_VERSION = 2**31 - 1
FAR_FUTURE = LAST_SECOND - 86_400


class Period(NamedTuple):
    """A span of versions with one set of variants, which may be none."""

    first: Saved
    successor: Saved | None

    def experiment(self) -> Experiment | None:
        if not (self.first.definition and self.first.definition["variants"]):
            return None
        return {
            "id": self.first.version,
            "started_at": iso_time(self.first.saved_at),
            "ended_at": iso_time(self.successor.saved_at) if self.successor else None,
            "shares": shares_of(self.first.definition["variants"]),
        }


def _chosen(periods: list[Period], query: ReportQuery) -> Period:
    if query.experiment == "all":
        return Period(periods[0].first, None)
    if query.experiment is None:
        until = FAR_FUTURE if query.until is None else query.until
        begun = [period for period in periods if period.first.saved_at.timestamp() < until]
        return begun[-1] if begun else periods[0]
    for period in periods:
        if period.first.version == query.experiment and period.experiment():
            return period
    raise NotFound(f"experiment: the placement has no experiment {query.experiment}", "experiment")


def _scope(period: Period, query: ReportQuery) -> Scope:
    """Versions bound a period, and not times, because a replica's clock may differ from the database's."""
    start, end = query.start or 0, FAR_FUTURE if query.until is None else query.until
    first, successor = period
    start, end = (min(max(time, NEVER.timestamp()), FAR_FUTURE) for time in (start, end))
    until = datetime.fromtimestamp(end, UTC)
    return Scope(
        first.name,
        first.version,
        successor.version - 1 if successor else LAST_VERSION,
        max(datetime.fromtimestamp(start, UTC), first.saved_at - timedelta(days=1)),
        until,
        min(until, successor.saved_at) if successor else until,
    )


def _counts(days: Iterable[DayCounts], sales: Attribution) -> Counts:
    rankings, clicks, total = 0, 0, Sales()
    for day in days:
        sold = sales.clicked[day.day, day.variant]
        rankings, clicks = rankings + day.rankings, clicks + day.clicks
        total = Sales(total.orders + sold.orders, total.revenue + sold.revenue)
    return {
        "rankings": rankings,
        "clicks": clicks,
        "click_rate": clicks / max(rankings, 1),
        "orders": total.orders,
        "revenue": float(total.revenue),
    }


def _totals(sums: UserSums, days: list[DayCounts], sales: Attribution) -> VariantReport:
    counts = _counts((day for day in days if day.variant == sums.variant), sales)
    sold, users = sales.users[sums.variant], max(sums.users, 1)
    per_user = {"orders_per_user": sold.orders / users, "revenue_per_user": float(sold.revenue) / users}
    return cast(VariantReport, {"users": sums.users, **counts, **per_user})


def _daily(days: list[DayCounts], sales: Attribution, names: list[str]) -> list[Day]:
    if not days:
        return []
    found = {(day.day, day.variant): [day] for day in days}
    first, last = (date.fromisoformat(end(day.day for day in days)) for end in (min, max))
    every_day = (str(first + timedelta(days=count)) for count in range((last - first).days + 1))
    return [
        {"day": day, "variants": {name: _counts(found.get((day, name), ()), sales) for name in names}}
        for day in every_day
    ]


def _moments(sums: UserSums, sold: UserSales) -> dict[Metric, Moments]:
    users, revenue = sums.users, float(sold.revenue)
    return {
        "click_rate": Moments(
            users,
            sums.rankings,
            sums.clicks,
            sums.rankings_squared,
            sums.rankings_by_clicks,
            sums.clicks_squared,
        ),
        "orders_per_user": Moments(users, users, sold.orders, users, sold.orders, sold.orders_squared),
        "revenue_per_user": Moments(users, users, revenue, users, revenue, sold.revenue_squared),
    }


def _judge(report: Report, shares: dict[str, float], moments: dict[str, dict[Metric, Moments]]) -> None:
    """Add the experiment's result to its report."""
    variants, found = report["variants"], lifts({name: moments[name] for name in shares})
    for name, lift in found.items():
        variants[name]["lift"] = lift
    users = {name: variants[name]["users"] for name in shares}
    report["split_is_off"] = split_is_off(list(users.values()), list(shares.values()))
    report["verdict"] = verdict(found, report["split_is_off"])
    if not shares[CONTROL]:
        report["warnings"].append("The shares leave no users for the control, so nothing can be compared.")
    if report["split_is_off"]:
        split = ", ".join(
            f"{name} has {users[name] / sum(users.values()):.1%} of the users and should have {share:.1%}"
            for name, share in shares.items()
        )
        cause = "Look for a cache in front of foldin, or for requests that fail in one variant."
        report["warnings"].append(f"The split is off its shares: {split}. {cause}")


def read_report(conn: Connection, name: str, query: ReportQuery) -> Report:
    definitions.get_placement(conn, name)
    changes = definitions.read_periods(conn, name)
    periods = [Period(*pair) for pair in itertools.zip_longest(changes, changes[1:]) if pair[0].definition]
    period = _chosen(periods, query)
    experiment = None if query.experiment == "all" else period.experiment()
    scope = _scope(period, query)
    days, user_sums, events = read_outcomes(conn, scope)
    sales = attribute(events)

    planned = experiment["shares"] if experiment else [CONTROL]
    names = list(dict.fromkeys([*planned, *sorted({day.variant for day in days})]))
    users = {name: UserSums(name, 0, 0, 0, 0, 0, 0) for name in names} | {
        sums.variant: sums for sums in user_sums
    }
    report: Report = {
        "placement": name,
        "from": iso_time(max(scope.start, period.first.saved_at)),
        "until": iso_time(scope.bought_until) if period.successor or query.until is not None else None,
        "experiment": experiment,
        "experiments": [found for each in reversed(periods) if (found := each.experiment())],
        "variants": {name: _totals(users[name], days, sales) for name in names},
        "verdict": None,
        "split_is_off": False,
        "warnings": [],
        "daily": _daily(days, sales, names),
    }
    if experiment:
        _judge(
            report, experiment["shares"], {name: _moments(users[name], sales.users[name]) for name in names}
        )
        if without_user := sum(day.without_user for day in days):
            report["warnings"].append(
                f"{without_user:,} of the control's rankings had no user_id, so the lifts leave them out."
            )
    return report
