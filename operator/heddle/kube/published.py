"""The configuration that the operator publishes, so that commands reason as it does."""

import json

from heddle.api.config import Config
from heddle.kube.client import Client
from heddle.model import names, resources
from heddle.model.errors import ApiError


async def published_config(client: Client) -> Config:
    """The defaults, if there is none or it is not the user's to read."""
    try:
        found = await client.get(resources.CONFIG_MAPS.path(names.SCHEDULER, names.HOME))
    except ApiError as error:
        if error.status != 403:
            raise
        found = None
    return Config.model_validate(json.loads(found["data"]["config.json"]) if found else {})
