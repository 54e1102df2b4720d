import numpy as np

from matchtree_core.schema.items import ItemRecord
from matchtree_core.schema.settings import Settings
from matchtree_trainer.training import TrainingData, train_models
from tests.support.models import START, log_of


def test_the_order_in_which_users_and_items_arrived_has_no_bearing_on_the_models():
    rng = np.random.default_rng(0)
    items = [
        ItemRecord.of({"item_id": f"i{n}", "categories": [f"c{n % 7}"], "title": f"w{n}"}) for n in range(30)
    ]
    histories = [
        [
            {"user_id": f"u{user}", "item_id": f"i{n}", "timestamp": START + step, "tags": [f"t{n % 9}"]}
            for step, n in enumerate(rng.choice(30, 4, replace=False).tolist())
        ]
        for user in range(30)
    ]

    def trained(step):
        events = log_of([event for history in histories[::step] for event in history])
        models = train_models(TrainingData([events.lazy()], items[::step]), Settings(epochs=1)).version()
        return models.tree.arrays(), models.tags.arrays()

    np.testing.assert_equal(trained(1), trained(-1))
