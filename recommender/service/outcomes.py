"""The service's methods that record named outcomes."""

from recommender.runtime.pending import Pending
from recommender.service.base import Parts
from recommender.serving.feedback import Feedback
from recommender.serving.outcomes import Outcome


class OutcomeCalls(Parts):
    """Records what followed an impression beside its click, such as seconds read or a subscription."""

    def outcome(self, impression_id: str, name: str, value: float = 1) -> None:
        """Record an impression's named outcome. One that is sent again counts once, with the largest of its values."""
        self.prepare_outcome(impression_id, name, value).wait()

    def prepare_outcome(self, impression_id: str, name: str, value: float, user_id: str | None = None) -> Pending[None]:
        """Return the work of recording an outcome. With `user_id`, the impression must be that reader's."""
        outcome = Outcome.checked(impression_id, name, value)
        return Pending(self._writer, Feedback({outcome.impression_id}, {}, user_id, outcome=outcome))
