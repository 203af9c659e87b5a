# One image for the API and for both kinds of worker. torch's wheel brings the CUDA libraries.
FROM python:3.12-slim

# Triton builds its launchers with a C compiler when it runs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*

COPY constraints.txt /source/
RUN pip install --no-cache-dir --requirement /source/constraints.txt
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source && rm -rf /source

RUN useradd --create-home --uid 10001 warptune
USER warptune
WORKDIR /home/warptune

EXPOSE 8000
ENTRYPOINT ["warptune"]
CMD ["serve", "--host", "0.0.0.0"]
