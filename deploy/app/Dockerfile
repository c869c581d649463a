# Your app on top of the Onceward image. Copy this file next to your own code.
ARG ONCEWARD_IMAGE=onceward:local
FROM ${ONCEWARD_IMAGE}

# Root owns the code, so a running worker cannot change it.
USER 0:0
COPY requirements.txt /app/
RUN --mount=type=secret,id=pip.conf,target=/etc/pip.conf --mount=type=secret,id=ca.pem \
    pip install --no-cache-dir --requirement /app/requirements.txt
COPY billing.py /app/
USER 10001:10001

CMD ["run", "billing:app"]
