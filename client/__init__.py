"""What runs at a member: the ClientApp and its local training."""

from ..common.flower_offline import keep_flower_offline

keep_flower_offline()
