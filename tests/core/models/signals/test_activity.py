import numpy as np

from matchtree_core.models.signals.activity import Activity
from matchtree_core.models.signals.user_stats import UserStats
from matchtree_core.schema.records import ACTIVE_DAYS_KEPT, DAY_MS

OLD_LOG = [dict.fromkeys(range(100, 130), 20), {128: 90, 129: 90}]


def test_counts_halve_at_each_half_life():
    activity = Activity.of_counts([{100: 64}, {103: 64}])
    assert activity.today == 103
    assert np.allclose(activity.decayed[0, :2], [8, 32])
    assert np.allclose(activity.decayed[1], 64)


def test_an_old_log_plus_one_event_today_keeps_its_trend():
    before = Activity.of_counts(OLD_LOG)
    after = Activity.of_counts([OLD_LOG[0] | {20_000: 1}, OLD_LOG[1]])
    assert after.today == before.today == 129
    assert np.allclose(after.decayed, before.decayed + np.array([[1], [0]]))


def test_real_traffic_moves_the_day_on():
    assert Activity.of_counts([OLD_LOG[0] | {20_000: 15}, OLD_LOG[1]]).today == 20_000


def test_live_traffic_after_an_old_log_goes_on_where_it_ended():
    def features(day):
        activity = Activity.of_counts([OLD_LOG[0] | {day: 15}, OLD_LOG[1], {}])
        times = np.array([120, 128, day]) * DAY_MS
        habits = UserStats(np.array([1, 1, 0]), np.zeros(3, int), times, np.ones(3), activity.calendar)
        categories = np.zeros((3, 1), int)
        by_category = activity.by_category(categories)
        return activity.features(categories, by_category).tolist(), habits.by_item()[1].tolist()

    assert features(20_000) == features(130) != features(160)


def test_one_users_storm_counts_once():
    times = np.arange(5000)
    storm = Activity.of_events(np.zeros(5000, int), np.zeros(5000, int), times, item_count=1)
    assert storm.totals.tolist() == [1]


def test_training_keeps_the_days_that_redis_keeps():
    days = np.arange(ACTIVE_DAYS_KEPT + 10)
    activity = Activity.of_events(days, np.ones_like(days), days * DAY_MS, item_count=2)
    assert activity.rows[1][:, 0].tolist() == days[10:].tolist()
    assert activity.totals.tolist() == [0, ACTIVE_DAYS_KEPT]
