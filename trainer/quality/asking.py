"""Putting a case's questions to the rankings that the service answers with, and to the case's rule."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foldin.arrays import Array
from foldin.arrays.keys import USERS
from foldin.arrays.keytable import MISSING, KeyTable
from foldin.batch.mapping import Mapper
from foldin.data.catalogue import Catalogue
from foldin.data.changes import PutItems
from foldin.data.corpus import Corpus
from foldin.data.seen import seen_rows
from foldin.model import Scorer
from foldin.model.shopping import Shopping
from foldin.progress import Progress
from foldin.ranking.ranker import Ranker
from foldin.retrieval.indexes import ItemIndexes
from foldin.schemas.queries import ITEM_QUERIES, RankingName
from foldin.snapshot import Snapshot
from foldin.trainer.fit.validation.metrics import QUERIES_PER_TASK, QueryMetrics, list_metrics
from foldin.trainer.quality.next_actions import Case, Question


@dataclass
class Service:
    """What the tasks of one case share. With no indexes, every item is scored."""

    corpus: Corpus
    scorer: Scorer
    shopping: Shopping
    ranking: RankingName
    exclude_seen: bool
    n: int

    @cached_property
    def snapshot(self) -> Snapshot:
        catalogue = Catalogue()
        catalogue.apply(self.corpus, PutItems([]))
        return Snapshot(self.corpus, catalogue, self.scorer, ItemIndexes(), shopping=self.shopping)


def _users_named_by_row(corpus: Corpus, asked: list[int]) -> KeyTable:
    """A corpus keeps no user's id, so each user who is asked about gets their row number as one."""
    keys, users = ~corpus.users.keys, KeyTable()  # inverted, or a real id could equal one of these
    keys[asked] = USERS.keys(map(str, asked))
    users.add(keys)
    return users


def _model_lists(service: Service, questions: list[Question]) -> list[Array]:
    lists = []
    for _, user, cart in questions:
        query = ITEM_QUERIES[service.ranking].model_validate(
            {
                "user_id": None if user == MISSING else str(user),
                "item_ids": service.corpus.item_ids.take(cart) or None,
                "exclude_seen": service.exclude_seen,
            }
        )
        lists.append(Ranker(service.snapshot, query).page(0, service.n)[0])
    return lists


def _rule_list(case: Case, question: Question, by_popularity: Array, n: int) -> Array:
    """The best items by the rule's counts. Popularity breaks their ties, and so fills a short list."""
    _, user, cart = question
    counts = case.rule(user, cart).astype(np.float32)
    counts[cart] = -1
    if user != MISSING:
        counts[seen_rows(case.corpus, user, case.exclude_seen)] = -1
    counts = counts[by_popularity]
    counted = np.flatnonzero(counts > 0)
    best = np.append(counted[np.argsort(-counts[counted], kind="stable")], np.flatnonzero(counts == 0)[:n])
    rows: Array = by_popularity[best[:n]]
    return rows


def _metrics(lists: list[Array], questions: list[Question], n: int) -> QueryMetrics:
    hits = np.zeros((len(lists), n), np.bool_)
    for at, (rows, question) in enumerate(zip(lists, questions, strict=True)):
        hits[at, : len(rows)] = np.isin(rows, question.relevant)
    relevant = np.array([len(question.relevant) for question in questions])
    return QueryMetrics(list_metrics(hits, relevant), np.concatenate(lists))


def ask(
    case: Case, scorer: Scorer, shopping: Shopping, allowed: Array, n: int, progress: Progress, mapper: Mapper
) -> list[QueryMetrics]:
    """The metrics of the model and of the rule, when both choose among the `allowed` items."""
    questions = case.questions
    users = _users_named_by_row(case.corpus, [user for _, user, _ in questions if user != MISSING])
    corpus = replace(case.corpus, users=users, eligible=allowed.view(np.uint8))
    tasks = [questions[at : at + QUERIES_PER_TASK] for at in range(0, len(questions), QUERIES_PER_TASK)]
    model: list[Array] = []
    service = Service(corpus, scorer, shopping, case.ranking, case.exclude_seen, n)
    for lists in mapper(_model_lists, service, tasks):
        model += lists
        progress(f"measuring against {case.rule_name}", len(model), len(questions))
    by_popularity = np.flatnonzero(allowed)[np.argsort(-scorer.popularity[allowed], kind="stable")]
    rule = [_rule_list(case, question, by_popularity, n) for question in questions]
    return [_metrics(lists, questions, n) for lists in (model, rule)]
