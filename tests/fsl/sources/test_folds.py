from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl.config.source import ClassesConfig
from fsl.errors import ShotcallerError
from fsl.sources.classes import choose_classes

LABELS = [f"class{index:02}" for index in range(50)]


def choose_folds(fold_count, labels=LABELS, published=None, **settings):
    """Return each fold's classes by role."""
    folds = []
    for fold in range(1, fold_count + 1):
        roles = choose_classes(labels, ClassesConfig(folds=fold_count, fold=fold, **settings), published)
        folds.append({role: {label for label in roles if roles[label] == role} for role in set(roles.values())})
    return folds


def count_tests(folds):
    return Counter(label for fold in folds for label in fold["novel-test"])


@given(st.integers(10, 50), st.integers(2, 10), st.integers(0, 100))
def test_each_class_is_tested_once(class_count, fold_count, seed):
    assert count_tests(choose_folds(fold_count, LABELS[:class_count], seed=seed)) == Counter(LABELS[:class_count])


def test_named_validation_classes_are_in_no_test_fold():
    folds = choose_folds(5, novel_val=LABELS[:10])
    assert count_tests(folds) == Counter(LABELS[10:])
    assert [(fold["novel-val"], len(fold["novel-test"]), len(fold["base"])) for fold in folds] == [
        (set(LABELS[:10]), 8, 32)
    ] * 5


def test_named_test_classes_are_the_only_ones_rotated():
    assert count_tests(choose_folds(3, novel_test=LABELS[:12])) == Counter(LABELS[:12])


def test_validation_classes_are_next_folds_test_classes():
    folds = choose_folds(5)
    assert [fold["novel-val"] for fold in folds] == [fold["novel-test"] for fold in [*folds[1:], folds[0]]]


def test_folds_replace_count_of_test_classes():
    assert count_tests(choose_folds(5, novel_test=2)) == Counter(LABELS)


def test_folds_replace_published_roles():
    published = {"base": LABELS[:30], "novel_val": LABELS[30:40], "novel_test": LABELS[40:]}
    assert count_tests(choose_folds(5, published=published)) == Counter(LABELS)


def test_more_folds_than_classes_are_rejected():
    with pytest.raises(ShotcallerError, match="5 folds need at least 5 test classes, but there are 3"):
        choose_folds(5, novel_test=LABELS[:3])
